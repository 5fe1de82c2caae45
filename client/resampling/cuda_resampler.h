#pragma once

#include <span>

#include "client/resampling/sample.h"
#include "util/cuda/driver.h"

namespace brickcache {

/// Launches the kernel of kernels.cu.
class CudaResampler {
 public:
  explicit CudaResampler(const CudaDevice& cuda);

  /// As `GpuPoolView::resample`.
  void launch(std::span<const resampling::Part> parts, const std::byte* sent, std::byte* out,
              CUstream stream) const;

 private:
  const CudaDevice& cuda_;
  Handle<CUmodule> module_;
  CUfunction kernel_ = nullptr;
};

}  // namespace brickcache
