#include <fmt/format.h>

#include "tools/bench/baseline.h"
#include "util/cuda/copy_3d.h"
#include "util/cuda/driver.h"

namespace brickcache {
namespace {

class CudaBaseline final : public Baseline {
 public:
  CudaBaseline(const BaselineLayout& layout, const DeviceInfo& device)
      : layout_(layout),
        cuda_(device),
        scope_(cuda_),
        source_(cuda_.allocate_pinned(layout.source_bytes())),
        slots_(cuda_.allocate(layout.slot_bytes())),
        stream_(cuda_.make_stream()) {}

  void copy_all() override {
    cuda_.check(cuda_.cuMemcpyHtoDAsync(slots_.get(), source_.get(), layout_.source_bytes(), stream_.get()),
                "copy");
    wait();
  }

  void copy_brick(std::size_t block_offset, BrickCoord brick, std::size_t slot_offset) override {
    const VoxelBox block = layout_.block();
    const CUDA_MEMCPY3D copy = brick_copy_3d(
        &source()[block_offset], block.shape(), layout_.brick.extent(brick).lo - block.lo,
        slots_.get() + slot_offset, static_cast<std::size_t>(layout_.brick.edge()), BaselineLayout::kWidth);
    cuda_.check(cuda_.cuMemcpy3DAsync(&copy, stream_.get()), "copy a brick");
  }

  void wait() override { cuda_.check(cuda_.cuStreamSynchronize(stream_.get()), "finish a copy"); }

  std::span<std::byte> source() override {
    return {static_cast<std::byte*>(source_.get()), layout_.source_bytes()};
  }

  std::string driver() const override {
    int version = 0;
    cuda_.check(cuda_.cuDriverGetVersion(&version), "read the driver's version");
    return fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
  }

 private:
  BaselineLayout layout_;
  CudaDevice cuda_;
  CudaDevice::Scope scope_;
  Handle<void*> source_;
  Handle<CUdeviceptr> slots_;
  Handle<CUstream> stream_;
};

}  // namespace

std::unique_ptr<Baseline> make_cuda_baseline(const BaselineLayout& layout, const DeviceInfo& device) {
  return std::make_unique<CudaBaseline>(layout, device);
}

}  // namespace brickcache
