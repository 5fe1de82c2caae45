// Slots in one virtual-memory allocation, which clients import by its descriptor.
//
// After start-up the direct path uses the copy engines alone. They run beside another process's kernels,
// where a memset, a device-to-device copy or the cutting kernel would take turns with them.

#include <fmt/format.h>

#include <array>
#include <string>
#include <vector>

#include "cache/backend/backend.h"
#include "cache/backend/cuda/cut_kernel.h"
#include "cache/backend/cuda/gpu_decoder.h"
#include "proto/byte_size.h"
#include "proto/error.h"
#include "util/cuda/copy_3d.h"
#include "util/cuda/driver.h"
#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_cut_kernels, BRICKCACHE_CUT_FATBIN);

namespace brickcache {
namespace {

// Below this, a sleeping thread would take longer to wake than the copy takes.
constexpr std::uint64_t kSpinBytes = 4 * kMiB;

CUmemAllocationProp shareable_memory(const CudaDevice& cuda) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = cuda.location();
  return properties;
}

struct CutKernels {
  explicit CutKernels(const CudaDevice& cuda) : module(cuda.load_module(brickcache_cut_kernels)) {
    const CudaDevice::Scope scope(cuda);
    for (std::size_t i = 0; i < kWidthClasses; ++i) {
      const std::string name = "cut_" + std::to_string(1 << i);
      cuda.check(cuda.cuModuleGetFunction(&by_width[i], module.get(), name.c_str()), "find a cutting kernel");
    }
  }

  Handle<CUmodule> module;
  std::array<CUfunction, kWidthClasses> by_width{};
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(const CudaDevice& cuda, const MemoryPlan& plan, std::span<std::byte> arena)
      : cuda_(cuda), plan_(plan), arena_(arena) {
    const CudaDevice::Scope scope(cuda);
    share_pool();
    if (plan.work_bytes > 0) decoder_.emplace(cuda, plan, pool_.get(), arena);
    for (Lane& lane : std::span(lanes_).first(decoder_ ? kAllLanes : kLanes))
      lane = {cuda.make_stream(), cuda.make_event(CU_EVENT_BLOCKING_SYNC)};
    // All of it, not the zero slot alone: clients can see the whole pool.
    CUstream stream = lanes_[0].stream.get();
    cuda.check(cuda.cuMemsetD8Async(pool_.get(), 0, plan.device_bytes(), stream), "clear the pool");
    cuda.check(cuda.cuStreamSynchronize(stream), "clear the pool");
  }

  DeviceInfo describe() const override {
    DeviceInfo info = cuda_.describe();
    info.pool_bytes = plan_.device_bytes();
    return info;
  }

  int pool_descriptor() const override { return exported_.get(); }

  void copy(const Upload& upload) override {
    const CudaDevice::Scope scope(cuda_);
    const Lane& lane = lanes_[upload.lane];
    if (decoder_ && !upload.from_tiles.empty())
      return decoder_->cut(upload.from_tiles, upload.width, for_decoder(upload.lane));
    if (upload.whole_block) {
      copy_block_and_cut(upload, lane.stream.get());
    } else {
      copy_each_brick(upload, lane.stream.get());
    }
    if (upload.copies.size() * plan_.slots.slot_bytes(upload.width) < kSpinBytes) {
      cuda_.check(cuda_.cuStreamSynchronize(lane.stream.get()), "finish a copy");
    } else {
      sleep_until_done(lane);
    }
  }

  DecodeResult decode(const DecodeJob& job) override {
    const CudaDevice::Scope scope(cuda_);
    if (!decoder_) return {};
    if (job.tiles.empty()) return {{}, decoder_->measure(job.bricks, for_decoder(job.lane))};
    return {decoder_->decode(job, for_decoder(job.lane)), {}};
  }

  // An error that ruins the context comes back from every later call.
  bool recover(std::size_t lane) override {
    const CudaDevice::Scope scope(cuda_);
    return cuda_.cuStreamSynchronize(lanes_[lane].stream.get()) == CUDA_SUCCESS;
  }

  void pin(std::span<std::byte> segment) override {
    pinned_.push_back(cuda_.make("pin host memory", cuda_.cuMemHostUnregister, [&](void** address) {
      *address = segment.data();
      return cuda_.cuMemHostRegister(segment.data(), segment.size(), 0);
    }));
  }

 private:
  struct Lane {
    Handle<CUstream> stream;
    Handle<CUevent> done;
  };

  void sleep_until_done(const Lane& lane) const {
    cuda_.check(cuda_.cuEventRecord(lane.done.get(), lane.stream.get()), "finish a copy");
    cuda_.check(cuda_.cuEventSynchronize(lane.done.get()), "finish a copy");
  }

  GpuDecoder::Lane for_decoder(std::size_t index) const {
    return {index, lanes_[index].stream.get(), [this, index] { sleep_until_done(lanes_[index]); }};
  }

  void share_pool() {
    const CUmemAllocationProp properties = shareable_memory(cuda_);
    const std::string action = "allocate " + size_text(plan_.device_bytes()) + " for --gpu-memory";
    memory_ = cuda_.make(action.c_str(), cuda_.cuMemRelease, [&](CUmemGenericAllocationHandle* memory) {
      return cuda_.cuMemCreate(memory, plan_.device_bytes(), &properties, 0);
    });
    pool_ = cuda_.map(memory_.get(), plan_.device_bytes(), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    int fd = -1;
    cuda_.check(
        cuda_.cuMemExportToShareableHandle(&fd, memory_.get(), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
        "share the pool");
    exported_ = Descriptor(fd);
  }

  void copy_each_brick(const Upload& upload, CUstream stream) const {
    const auto edge = static_cast<std::size_t>(plan_.brick.edge());
    for (const BrickCopy& brick : upload.copies) {
      const CUDA_MEMCPY3D copy = brick_copy_3d(&arena_[brick.block_offset], brick.block_shape, brick.origin,
                                               pool_.get() + brick.slot_offset, edge, upload.width);
      cuda_.check(cuda_.cuMemcpy3DAsync(&copy, stream), "copy a brick");
    }
  }

  void copy_block_and_cut(const Upload& upload, CUstream stream) const {
    const BrickCopy& first = upload.copies.front();
    const VoxelBox block{{}, first.block_shape};
    CutList list{};
    list.block = pool_.get() + plan_.staging_offset(upload.lane);
    list.block_row_voxels = static_cast<std::uint32_t>(block.hi.x);
    list.block_plane_voxels = static_cast<std::uint32_t>(block.hi.x * block.hi.y);
    list.edge = static_cast<std::uint32_t>(plan_.brick.edge());
    const std::byte* source = &arena_[first.block_offset];
    const std::size_t bytes = static_cast<std::size_t>(block.count()) * upload.width;
    cuda_.check(cuda_.cuMemcpyHtoDAsync(list.block, source, bytes, stream), "copy a block");
    unsigned listed = 0;
    for (const BrickCopy& brick : upload.copies) {
      list.first_voxel[listed] = static_cast<std::uint32_t>(block.index_of(brick.origin));
      list.slot[listed] = pool_.get() + brick.slot_offset;
      if (++listed < kCutsPerLaunch && &brick != &upload.copies.back()) continue;
      void* argument = &list;
      cuda_.check(cuda_.cuLaunchKernel(cut_.by_width[width_class(upload.width)], list.edge, listed, 1,
                                       kCutThreads, 1, 1, 0, stream, &argument, nullptr),
                  "cut a block");
      listed = 0;
    }
  }

  const CudaDevice& cuda_;
  MemoryPlan plan_;
  std::span<std::byte> arena_;
  Handle<CUmemGenericAllocationHandle> memory_;
  Handle<CUdeviceptr> pool_;
  Descriptor exported_;
  CutKernels cut_{cuda_};
  std::vector<Handle<void*>> pinned_;
  std::optional<GpuDecoder> decoder_;
  std::array<Lane, kAllLanes> lanes_;
};

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int ordinal) : cuda_(ordinal) {
    const CudaDevice::Scope scope(cuda_);
    const CUmemAllocationProp properties = shareable_memory(cuda_);
    cuda_.check(
        cuda_.cuMemGetAllocationGranularity(&page_bytes_, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "share this GPU's memory between processes");
    try {
      const CutKernels tried(cuda_);
    } catch (const Error& error) {
      throw Error(
          ErrorCode::device,
          fmt::format("{}. This build needs an NVIDIA driver for CUDA {}.{} or later, and by default a GPU "
                      "of compute capability 7.5 or later",
                      error.what(), CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10));
    }
    std::size_t total_bytes = 0;
    cuda_.check(cuda_.cuMemGetInfo(&free_bytes_, &total_bytes), "measure free GPU memory");
  }

  BackendKind kind() const override { return BackendKind::cuda; }
  std::uint64_t free_bytes() const override { return free_bytes_; }
  std::uint64_t page_bytes() const override { return page_bytes_; }
  std::unique_ptr<Backend> make_backend(const MemoryPlan& plan, std::span<std::byte> arena) const override {
    return std::make_unique<CudaBackend>(cuda_, plan, arena);
  }

 private:
  CudaDevice cuda_;
  std::size_t free_bytes_ = 0;
  std::size_t page_bytes_ = 0;
};

}  // namespace

DeviceInfo describe_cuda_device(int ordinal) {
  const CudaDriver driver;
  return driver.describe(driver.device_at(ordinal));
}

std::unique_ptr<Device> open_cuda_device(int ordinal) {
  return std::make_unique<GpuDevice>(ordinal);
}

}  // namespace brickcache
