#include "client/resampling/cuda_resampler.h"

#include <algorithm>
#include <vector>

#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_resample_kernels, BRICKCACHE_RESAMPLE_FATBIN);

namespace brickcache {

CudaResampler::CudaResampler(const CudaDevice& cuda, CUmemoryPool memory)
    : cuda_(cuda), memory_(memory), module_(cuda.load_module(brickcache_resample_kernels)) {
  const CudaDevice::Scope scope(cuda);
  cuda.check(cuda.cuModuleGetFunction(&kernel_, module_.get(), "resample"), "find the resampling kernel");
}

void CudaResampler::launch(std::span<const resampling::Part> parts, std::span<const resampling::Cell> table,
                           std::byte* out, CUstream stream) const {
  const std::array<std::uint32_t, kAxes> threads = resampling::kBlockThreads;
  std::int64_t most_blocks = 0;
  for (const resampling::Part& part : parts)
    most_blocks =
        std::max(most_blocks, ceil_div(part.shape[0], std::int64_t{threads[0]} * resampling::kThreadVoxels) *
                                  ceil_div(part.shape[1], threads[1]) * ceil_div(part.shape[2], threads[2]));
  std::vector<std::byte> orders(parts.size_bytes() + table.size_bytes());
  std::ranges::copy(std::as_bytes(table), std::ranges::copy(std::as_bytes(parts), orders.begin()).out);

  const CudaDevice::Scope scope(cuda_);
  CUdeviceptr sent = 0;
  cuda_.check(cuda_.cuMemAllocFromPoolAsync(&sent, orders.size(), memory_, stream),
              "allocate a table on the GPU");
  const Handle<CUdeviceptr> freed(sent, [&](CUdeviceptr memory) { cuda_.cuMemFreeAsync(memory, stream); });
  // From pageable memory, so the driver has done with it when this returns.
  cuda_.check(cuda_.cuMemcpyHtoDAsync(sent, orders.data(), orders.size(), stream), "send a table to the GPU");
  CUdeviceptr sent_table = sent + parts.size_bytes();
  std::array<void*, 3> arguments{&sent, &sent_table, static_cast<void*>(&out)};
  cuda_.check(
      cuda_.cuLaunchKernel(kernel_, static_cast<unsigned>(most_blocks), static_cast<unsigned>(parts.size()),
                           1, threads[2], threads[1], threads[0], 0, stream, arguments.data(), nullptr),
      "resample patches");
}

}  // namespace brickcache
