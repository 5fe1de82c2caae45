// What the page table costs a complete frame.
#include <fmt/format.h>

#include <map>

#include "tools/bench/bench.h"
#include "tools/bench/frames.h"
#include "tools/bench/plain_field.h"
#include "tools/render/cuda_canvas.h"
#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_plain_kernels, BRICKCACHE_PLAIN_FATBIN);

namespace brickcache {
namespace {

/// The volume as a renderer would hold it if it fitted: as an array, and as a filtered texture.
class InCore {
 public:
  InCore(const CudaDevice& cuda, VoxelCoord shape, const Pattern& pattern) : scope_(cuda) {
    // With a plane to spare, which the last voxels' neighbours fall in.
    const std::vector<std::uint16_t> voxels = sample(pattern, shape, {{}, shape + VoxelCoord{2, 0, 0}});
    const Float3 size{static_cast<float>(shape.x), static_cast<float>(shape.y), static_cast<float>(shape.z)};
    const DeviceView::Level level{{1, 1, 1}, 1, {}, 0, size, 0, {1, 1, 1}, 0};
    const auto upload = [&](const void* from, std::size_t bytes) {
      Handle<CUdeviceptr> memory = cuda.allocate(bytes);
      cuda.check(cuda.cuMemcpyHtoDAsync(memory.get(), from, bytes, nullptr), "upload the volume");
      return memory;
    };
    voxels_ = upload(voxels.data(), 2 * voxels.size());
    level_ = upload(&level, sizeof level);
    make_texture(cuda, shape);
    cuda.check(cuda.cuCtxSynchronize(), "upload the volume");

    // NOLINTBEGIN(performance-no-int-to-ptr): the driver's addresses are integers.
    const auto* levels = reinterpret_cast<const DeviceView::Level*>(level_.get());
    const Lattice<int> lattice{{1, 1, 1},
                               {},
                               {},
                               size - Float3{1, 1, 1},
                               static_cast<int>(shape.x),
                               static_cast<int>(shape.x * shape.y),
                               INT32_MAX};
    array = {{reinterpret_cast<const std::uint16_t*>(voxels_.get()), lattice}, size, {1, 1, 1}, levels};
    // NOLINTEND(performance-no-int-to-ptr)
    texture = {{texture_.get()}, size, {1, 1, 1}, levels};
  }

  WholeField<ArraySampler> array{};
  WholeField<TextureSampler> texture{};

 private:
  void make_texture(const CudaDevice& cuda, VoxelCoord shape) {
    const CUDA_ARRAY3D_DESCRIPTOR format{static_cast<std::size_t>(shape.x),
                                         static_cast<std::size_t>(shape.y),
                                         static_cast<std::size_t>(shape.z),
                                         CU_AD_FORMAT_UNSIGNED_INT16,
                                         1,
                                         0};
    texels_ = cuda.make("allocate a texture", cuda.cuArrayDestroy,
                        [&](CUarray* made) { return cuda.cuArray3DCreate(made, &format); });
    CUDA_MEMCPY3D copy{};
    copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.srcDevice = voxels_.get();
    copy.srcPitch = copy.WidthInBytes = 2 * format.Width;
    copy.srcHeight = copy.Height = format.Height;
    copy.Depth = format.Depth;
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY;
    copy.dstArray = texels_.get();
    cuda.check(cuda.cuMemcpy3DAsync(&copy, nullptr), "fill a texture");
    texture_ = cuda.make_texture(texels_.get(), CU_TR_FILTER_MODE_LINEAR);
  }

  CudaDevice::Scope scope_;
  Handle<CUdeviceptr> voxels_;
  Handle<CUdeviceptr> level_;
  Handle<CUarray> texels_;
  Handle<CUtexObject> texture_;
};

using Times = std::map<std::string, double>;

/// A generated volume, and a daemon whose slots hold all of it.
class Subject {
 public:
  Subject(const BenchCall& call, VoxelCoord shape, const Pattern& pattern)
      : call_(call),
        folder_(call.folder),
        pool_(size_argument(2 * bytes_of(shape) + 64 * kMiB)),
        daemon_({"--device", call.device, "--gpu-memory", pool_, "--quota", pool_, "--cache-dir",
                 folder_ / "cache"}),
        open_((write_volume(folder_ / "volume.h5", shape, pattern, Compression::none),
               VolumeCall{daemon_.socket(), {folder_ / "volume.h5"}})),
        canvas_(open_.client.daemon().device),
        in_core_(canvas_.cuda(), shape, pattern) {
    // Empty space is skipped by the ranges of coarser levels.
    load_to_host(open_, static_cast<std::uint16_t>(open_.volume.info().levels.size() - 1));
  }

  /// Milliseconds, as means over the viewpoints.
  Times in_cuda(bool skipping) {
    const Handle<CUmodule> plain_kernels = canvas_.cuda().load_module(brickcache_plain_kernels);
    const std::vector<Scene> scenes = viewpoints_of(open_.volume.info(), skipping);
    Times times;
    const auto time = [&](const char* name, auto draw) {
      times[name] += milliseconds_for(call_.rounds, draw) / static_cast<double>(scenes.size());
      return canvas_.pixels();
    };
    for (const bool in_atlas : {false, true}) {
      // Each has a client of its own, and so all of the quota.
      View view(Client(daemon_.socket()).open(open_.volume.info().spec), {in_atlas ? kBenchAtlasBytes : 0});
      view.set_visible(visible_in(scenes[0]));
      for (const Scene& scene : scenes) {
        const auto draw = [&] { canvas_.draw(view, VoxelType::uint16, scene); };
        draw_until_complete(view, draw);
        const Pixels paged = time(in_atlas ? "atlas" : "slots", draw);
        const char* const baseline = in_atlas ? "texture" : "array";
        const void* const field = in_atlas ? static_cast<const void*>(&in_core_.texture) : &in_core_.array;
        require_alike(
            paged, time(baseline, [&] { canvas_.draw_field(plain_kernels.get(), baseline, field, scene); }),
            in_atlas ? 2 : 1, fmt::format("the page table and the whole {}", baseline));
      }
    }
    return times;
  }

  /// Nothing if this build or this machine lacks either API.
  Times in_shaders() const {
    const std::string program = sibling_program("../lib/brickcache/graphics_bench");
    std::string errors = "this build has no graphics_bench";
    if (std::filesystem::exists(program)) {
      ChildProcess child({program, daemon_.socket(), folder_ / "volume.h5", std::to_string(call_.rounds)},
                         folder_ / "output", folder_ / "errors");
      const int status = wait_for(child);
      if (status == 0) return Report::parse(contents_of(folder_ / "output")).get<Times>();
      errors = contents_of(folder_ / "errors");
      if (status != kNoSuchDevice) throw Error(ErrorCode::system, "OpenGL or Vulkan failed: " + errors);
    }
    fmt::print(stderr, "Leaving out OpenGL and Vulkan: {}.\n", errors);
    return {};
  }

 private:
  const BenchCall& call_;
  TemporaryFolder folder_;
  std::string pool_;
  PrivateDaemon daemon_;
  OpenLevel open_;
  CudaCanvas canvas_;
  InCore in_core_;
};

/// The sponge within a ball that takes a thirtieth of the volume, off its centre.
Pattern sparse_pattern(VoxelCoord shape) {
  return [shape](VoxelCoord first, std::span<std::uint16_t> row) {
    sponge_pattern(first, row);
    const auto squared = [&](int axis) {
      return std::pow(static_cast<float>(first[axis]) / static_cast<float>(shape[axis]) - 0.4F, 2.0F);
    };
    const float across = squared(0) + squared(1);
    for (std::uint16_t& voxel : row) {
      if (across + squared(2) > 0.04F) voxel %= 128;
      ++first.x;
    }
  };
}

}  // namespace

void bench_rendering(const BenchCall& call, Report& report) {
  // Not a power of two: such strides fight over the GPU's cache, which would flatter the bricks.
  const std::int64_t side = flight_side(call);
  const VoxelCoord shape{side / 4 - 10, side / 2 - 26, side / 2 - 22};
  fmt::print(stderr, "Rendering generated volumes of {}.\n", size_text(bytes_of(shape)));
  Times dense;
  {
    Subject sponge(call, shape, sponge_pattern);
    dense = sponge.in_cuda(false);
    dense.merge(sponge.in_shaders());
  }
  Times sparse = Subject(call, shape, sparse_pattern(shape)).in_cuda(true);
  report["render"] = {{"size", fmt::format("{}x{}", kBenchLook.width, kBenchLook.height)},
                      {"shape", shape_text(shape)},
                      {"dense_ms", dense},
                      {"sparse_ms", sparse}};
  Report& ratios = report["ratios"];
  ratios["frame_time_vs_in_core"] = dense["slots"] / dense["array"];
  ratios["frame_time_vs_texture"] = dense["atlas"] / dense["texture"];
  ratios["sparse_frame_vs_texture"] = sparse["atlas"] / sparse["texture"];
  if (!dense.contains("vulkan")) return;
  ratios["opengl_frame_vs_texture"] = dense["opengl_atlas"] / dense["opengl_texture"];
  ratios["vulkan_frame_vs_cuda"] = dense["vulkan"] / dense["slots"];
}

}  // namespace brickcache
