#include "client/resampling/cuda_resampler.h"

#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_resample_kernels, BRICKCACHE_RESAMPLE_FATBIN);

namespace brickcache {

CudaResampler::CudaResampler(const CudaDevice& cuda)
    : cuda_(cuda), module_(cuda.load_module(brickcache_resample_kernels)) {
  const CudaDevice::Scope scope(cuda);
  cuda.check(cuda.cuModuleGetFunction(&kernel_, module_.get(), "resample"), "find the resampling kernel");
}

void CudaResampler::launch(std::span<const resampling::Part> parts, const std::byte* sent, std::byte* out,
                           CUstream stream) const {
  using resampling::kBlockShape;
  const CudaDevice::Scope scope(cuda_);

  std::int64_t most_blocks = 0;
  for (const resampling::Part& part : parts) {
    std::int64_t blocks = 1;
    for (std::size_t i = 0; i < kAxes; ++i) blocks *= ceil_div(part.shape[i], kBlockShape[i]);
    most_blocks = std::max(most_blocks, blocks);
  }
  std::array<const void*, 3> values{sent, sent + parts.size_bytes(), out};
  std::array<void*, 3> arguments{static_cast<void*>(values.data()), static_cast<void*>(&values[1]),
                                 static_cast<void*>(&values[2])};
  cuda_.check(cuda_.cuLaunchKernel(kernel_, static_cast<unsigned>(most_blocks),
                                   static_cast<unsigned>(parts.size()), 1, kBlockShape[2], kBlockShape[1],
                                   kBlockShape[0], 0, stream, arguments.data(), nullptr),
              "resample patches");
}

}  // namespace brickcache
