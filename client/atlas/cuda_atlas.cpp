#include "client/atlas/cuda_atlas.h"

#include "client/atlas/fill_kernel.h"
#include "proto/byte_size.h"
#include "util/cuda/driver.h"
#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_fill_kernels, BRICKCACHE_FILL_FATBIN);

namespace brickcache {
namespace {

constexpr unsigned kGlTexture3d = 0x806f;

class TextureFiller final : public CudaAtlas {
 public:
  TextureFiller(const DaemonInfo& daemon, VoxelType type, const AtlasShape& shape, unsigned gl_texture)
      : cuda_(daemon.device), shape_(shape), edge_(static_cast<std::uint32_t>(daemon.brick.edge())) {
    const CudaDevice::Scope scope(cuda_);
    cuda_.check(cuda_.cuModuleGetFunction(&kernel_, module_.get(),
                                          ("fill_" + std::to_string(width_of(type))).c_str()),
                "find the kernel that fills an atlas");
    gl_texture == 0 ? allocate(type) : share(gl_texture);
  }

  ~TextureFiller() override {
    const CudaDevice::Scope scope(cuda_);
    cuda_.cuStreamSynchronize(stream_.get());
  }

  void fill(std::span<const Placed> bricks, const void* pool, CudaStream stream) override {
    const CudaDevice::Scope scope(cuda_);
    CUgraphicsResource resource = shared_.get();
    if (resource == nullptr) return launch(bricks, pool, stream);
    // Mapping puts the stream behind OpenGL's earlier commands, and unmapping puts later ones behind the
    // stream.
    cuda_.check(cuda_.cuGraphicsMapResources(1, &resource, stream), "map the atlas");
    CUarray array = nullptr;
    cuda_.check(cuda_.cuGraphicsSubResourceGetMappedArray(&array, resource, 0, 0), "map the atlas");
    if (array != array_) {
      cuda_.check(cuda_.cuStreamSynchronize(stream), "map the atlas");
      write_to(array);
    }
    launch(bricks, pool, stream);
    cuda_.check(cuda_.cuGraphicsUnmapResources(1, &resource, stream), "give the atlas back to OpenGL");
  }

  void describe(shading::Tables& tables) const override {
    tables.filtered_atlas = filtered_.get();
    tables.stored_atlas = stored_.get();
  }

  CudaStream own_stream() const override { return stream_.get(); }

 private:
  void launch(std::span<const Placed> bricks, const void* pool, CUstream stream) const {
    FillList list{surface_.get(), edge_, {}};
    for (unsigned listed = 0; const Placed& brick : bricks) {
      const VoxelCoord corner = shape_.corner_of(brick.place);
      list.bricks[listed] = {reinterpret_cast<CUdeviceptr>(pool) + brick.slot_offset,
                             {static_cast<std::uint16_t>(corner.x), static_cast<std::uint16_t>(corner.y),
                              static_cast<std::uint16_t>(corner.z)},
                             static_cast<std::uint16_t>(brick.coding.shift),
                             brick.coding.base};
      if (++listed < kFillsPerLaunch && &brick != &bricks.back()) continue;
      void* argument = &list;
      cuda_.check(cuda_.cuLaunchKernel(kernel_, edge_, std::exchange(listed, 0), 1, kFillThreads, 1, 1, 0,
                                       stream, &argument, nullptr),
                  "fill an atlas");
    }
  }

  void allocate(VoxelType type) {
    const auto side = [&](int axis) { return static_cast<std::size_t>(shape_.texels()[axis]); };
    const CUarray_format format = width_of(type) == 1   ? CU_AD_FORMAT_UNSIGNED_INT8
                                  : width_of(type) == 2 ? CU_AD_FORMAT_UNSIGNED_INT16
                                                        : CU_AD_FORMAT_FLOAT;
    const CUDA_ARRAY3D_DESCRIPTOR wanted{side(2), side(1), side(0), format, 1, CUDA_ARRAY3D_SURFACE_LDST};
    const std::string action =
        "allocate an atlas of " + size_text(side(0) * side(1) * side(2) * width_of(type));
    own_ = cuda_.make(action.c_str(), cuda_.cuArrayDestroy,
                      [&](CUarray* made) { return cuda_.cuArray3DCreate(made, &wanted); });
    write_to(own_.get());
    filtered_ = cuda_.make_texture(array_, CU_TR_FILTER_MODE_LINEAR);
    stored_ = cuda_.make_texture(array_, CU_TR_FILTER_MODE_POINT);
  }

  void share(unsigned gl_texture) {
    shared_ =
        cuda_.make("share the atlas with CUDA, for which the OpenGL context must be on the daemon's GPU",
                   cuda_.cuGraphicsUnregisterResource, [&](CUgraphicsResource* made) {
                     return cuda_.cuGraphicsGLRegisterImage(made, gl_texture, kGlTexture3d,
                                                            CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST);
                   });
  }

  void write_to(CUarray array) {
    CUDA_RESOURCE_DESC resource{};
    resource.resType = CU_RESOURCE_TYPE_ARRAY;
    resource.res.array.hArray = array_ = array;
    surface_ = cuda_.make("write to an atlas", cuda_.cuSurfObjectDestroy,
                          [&](CUsurfObject* made) { return cuda_.cuSurfObjectCreate(made, &resource); });
  }

  CudaDevice cuda_;
  AtlasShape shape_;
  std::uint32_t edge_;

  Handle<CUmodule> module_ = cuda_.load_module(brickcache_fill_kernels);
  Handle<CUstream> stream_ = cuda_.make_stream();
  CUfunction kernel_ = nullptr;
  Handle<CUarray> own_;
  Handle<CUgraphicsResource> shared_;
  CUarray array_ = nullptr;
  Handle<CUsurfObject> surface_;
  Handle<CUtexObject> filtered_;
  Handle<CUtexObject> stored_;
};

}  // namespace

std::unique_ptr<CudaAtlas> make_cuda_atlas(const DaemonInfo& daemon, VoxelType type, const AtlasShape& shape,
                                           unsigned gl_texture) {
  return std::make_unique<TextureFiller>(daemon, type, shape, gl_texture);
}

}  // namespace brickcache
