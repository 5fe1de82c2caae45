// Cuts bricks out of a block that is already on the device. The grid is (planes of a brick, bricks).
#include "cache/backend/cuda/cut_kernel.h"

namespace {

using brickcache::CutList;

template <class Voxel>
__device__ void cut(const CutList& list) {
  const unsigned plane_voxels = list.edge * list.edge;
  const unsigned first = list.first_voxel[blockIdx.y] + blockIdx.x * list.block_plane_voxels;
  Voxel* __restrict__ to = reinterpret_cast<Voxel*>(list.slot[blockIdx.y]) + blockIdx.x * plane_voxels;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < plane_voxels; i += brickcache::kCutThreads) {
    to[i] = __ldg(reinterpret_cast<const Voxel*>(list.block) +
                  (first + i / list.edge * list.block_row_voxels + i % list.edge));
  }
}

}  // namespace

extern "C" {
__global__ void cut_1(const __grid_constant__ CutList list) {
  cut<std::uint8_t>(list);
}
__global__ void cut_2(const __grid_constant__ CutList list) {
  cut<std::uint16_t>(list);
}
__global__ void cut_4(const __grid_constant__ CutList list) {
  cut<std::uint32_t>(list);
}
__global__ void cut_8(const __grid_constant__ CutList list) {
  cut<std::uint64_t>(list);
}
}
