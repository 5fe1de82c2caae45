#include "client/resampling/sample.h"
#include "util/voxels/dispatch.h"

using namespace brickcache::resampling;

/// The grid is (blocks of a part, parts). A thread's voxels lie one below the other.
extern "C" __global__ void __launch_bounds__(256, 4)
    resample(const Part* parts, const Cell* table, void* out) {
  // No store to `out` can change it here, so its fields may stay in registers.
  __shared__ alignas(Part) std::uint64_t copy[sizeof(Part) / sizeof(std::uint64_t)];
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  if (thread < sizeof copy / sizeof *copy)
    copy[thread] = reinterpret_cast<const std::uint64_t*>(parts + blockIdx.y)[thread];
  __syncthreads();
  const Part& part = *reinterpret_cast<const Part*>(copy);

  constexpr auto kThreads = kBlockThreads;
  const unsigned columns = (part.shape[2] + kThreads[2] - 1) / kThreads[2];
  const unsigned rows = (part.shape[1] + kThreads[1] - 1) / kThreads[1];
  const std::array<std::uint32_t, 3> first{
      (blockIdx.x / columns / rows * kThreads[0] + threadIdx.z) * kThreadVoxels,
      blockIdx.x / columns % rows * kThreads[1] + threadIdx.y,
      blockIdx.x % columns * kThreads[2] + threadIdx.x};
  if (first[0] >= part.shape[0] || first[1] >= part.shape[1] || first[2] >= part.shape[2]) return;
  const Run run{first, min(part.shape[0] - first[0], kThreadVoxels)};
  brickcache::with_voxel_type(part.type,
                              [&](auto zero) { write_run<decltype(zero), 0>(part, table, run, out); });
}
