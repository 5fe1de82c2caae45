#pragma once

#include <span>

#include "client/resampling/sample.h"
#include "util/cuda/driver.h"

namespace brickcache {

/// Launches the kernel of kernels.cu.
class CudaResampler {
 public:
  /// The parts and tables lie in `memory` while a kernel reads them.
  CudaResampler(const CudaDevice& cuda, CUmemoryPool memory);

  /// As `GpuPoolView::resample`.
  void launch(std::span<const resampling::Part> parts, std::span<const resampling::Cell> table,
              std::byte* out, CUstream stream) const;

 private:
  const CudaDevice& cuda_;
  CUmemoryPool memory_;
  Handle<CUmodule> module_;
  CUfunction kernel_ = nullptr;
};

}  // namespace brickcache
