// Cuts bricks out of a block that is already on the device. The grid is (planes of a brick, bricks).
#include "cache/backend/cut_kernel.h"

namespace {

template <class Voxel>
__device__ void cut_plane(const brickcache::CutList& list) {
  const unsigned plane_voxels = list.edge * list.edge;
  const Voxel* __restrict__ from = reinterpret_cast<const Voxel*>(list.block) + list.first_voxel[blockIdx.y] +
                                   blockIdx.x * list.block_plane_voxels;
  Voxel* __restrict__ to = reinterpret_cast<Voxel*>(list.slot[blockIdx.y]) + blockIdx.x * plane_voxels;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < plane_voxels; i += brickcache::kCutThreads) {
    to[i] = from[i / list.edge * list.block_row_voxels + i % list.edge];
  }
}

}  // namespace

extern "C" {
__global__ void cut_1(const __grid_constant__ brickcache::CutList list) {
  cut_plane<std::uint8_t>(list);
}
__global__ void cut_2(const __grid_constant__ brickcache::CutList list) {
  cut_plane<std::uint16_t>(list);
}
__global__ void cut_4(const __grid_constant__ brickcache::CutList list) {
  cut_plane<std::uint32_t>(list);
}
__global__ void cut_8(const __grid_constant__ brickcache::CutList list) {
  cut_plane<std::uint64_t>(list);
}
}
