#pragma once

#include "tools/render/canvas.h"
#include "util/cuda/driver.h"
#include "util/handle.h"

namespace brickcache {

class CudaCanvas final : public Canvas {
 public:
  explicit CudaCanvas(const DeviceInfo& device);

  SampleCounts draw(View& view, VoxelType type, const Scene& scene) override;
  Pixels pixels() const override;

  /// For the benchmark's baselines: `kernel` names a BRICKCACHE_KERNEL of the module, and `field` is its
  /// argument.
  SampleCounts draw_field(CUmodule module, std::string_view kernel, const void* field, const Scene& scene);
  const CudaDevice& cuda() const { return cuda_; }

 private:
  void launch(CUmodule module, std::string_view kernel, const void* field, const Scene& scene);
  SampleCounts finish();

  CudaDevice cuda_;
  Handle<CUmodule> module_;
  Handle<CUstream> stream_;
  Handle<CUdeviceptr> counts_;
  Handle<CUdeviceptr> pixels_;
  std::size_t pixel_count_ = 0;
};

}  // namespace brickcache
