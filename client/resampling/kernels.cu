#include "client/resampling/sample.h"
#include "util/voxels/dispatch.h"

using namespace brickcache::resampling;

/// The grid is (blocks of a part, parts).
extern "C" __global__ void resample(const Part* __restrict__ parts, const Cell* __restrict__ table,
                                    void* __restrict__ out) {
  const Part& part = parts[blockIdx.y];
  const unsigned columns = (part.shape[2] + blockDim.x - 1) / blockDim.x;
  const unsigned rows = (part.shape[1] + blockDim.y - 1) / blockDim.y;
  const std::array<std::uint32_t, 3> voxel{blockIdx.x / columns / rows * blockDim.z + threadIdx.z,
                                           blockIdx.x / columns % rows * blockDim.y + threadIdx.y,
                                           blockIdx.x % columns * blockDim.x + threadIdx.x};
  if (voxel[0] >= part.shape[0] || voxel[1] >= part.shape[1] || voxel[2] >= part.shape[2]) return;
  brickcache::with_voxel_type(part.type,
                              [&](auto zero) { write_voxel<decltype(zero)>(part, table, voxel, out); });
}
