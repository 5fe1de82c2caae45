#include "client/resampling/sample.h"
#include "util/voxels/dispatch.h"

using namespace brickcache::resampling;

namespace {

/// The grid is (blocks of a part, parts). A thread's voxels lie one below the other.
__device__ Run run_of_thread(const Part& part, std::array<std::uint32_t, 3> threads) {
  const unsigned columns = (part.shape[2] + threads[2] - 1) / threads[2];
  const unsigned rows = (part.shape[1] + threads[1] - 1) / threads[1];
  const std::array<std::uint32_t, 3> first{
      (blockIdx.x / columns / rows * threads[0] + threadIdx.z) * kThreadVoxels,
      blockIdx.x / columns % rows * threads[1] + threadIdx.y,
      blockIdx.x % columns * threads[2] + threadIdx.x};
  const bool inside = first[0] < part.shape[0] && first[1] < part.shape[1] && first[2] < part.shape[2];
  return {first, {1, 0, 0}, inside ? min(part.shape[0] - first[0], kThreadVoxels) : 0};
}

}  // namespace

extern "C" __global__ void __launch_bounds__(256, 3)
    resample(const Part* __restrict__ parts, const Cell* __restrict__ table, void* __restrict__ out) {
  const Part& part = parts[blockIdx.y];
  constexpr auto kThreads = kResampleThreads;
  const Run run = run_of_thread(part, kThreads);
  brickcache::with_voxel_type(part.type,
                              [&](auto zero) { write_run<decltype(zero)>(part, table, run, out); });
}

/// For parts that are all shifted. It needs fewer registers, so more of its loads are under way at once.
extern "C" __global__ void __launch_bounds__(256, 6)
    crop(const Part* __restrict__ parts, const Cell* __restrict__ table, void* __restrict__ out) {
  const Part& part = parts[blockIdx.y];
  constexpr auto kThreads = kCropThreads;
  const Run run = run_of_thread(part, kThreads);
  brickcache::with_voxel_type(part.type,
                              [&](auto zero) { write_shifted<decltype(zero)>(part, table, run, out); });
}
