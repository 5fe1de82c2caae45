// Cuts bricks out of a block that is already on the device. The grid is (planes of a brick, bricks).
#include "cache/backend/cuda/cut_kernel.h"
#include "cache/model/packed_format.h"

namespace {

using brickcache::CutList;

template <class Voxel>
__device__ Voxel plain_voxel(const CutList& list, unsigned index) {
  return __ldg(reinterpret_cast<const Voxel*>(list.block) + index);
}

/// Undoes the byte shuffle on the way, so the block is never written out plain.
template <class Voxel>
__device__ Voxel shuffled_voxel(const CutList& list, unsigned index) {
  constexpr unsigned kFrameVoxels = brickcache::kPackedFrameBytes / sizeof(Voxel);
  const unsigned frame = index / kFrameVoxels;
  const unsigned voxels = min(kFrameVoxels, list.shuffled_voxels - frame * kFrameVoxels);
  const std::uint8_t* bytes =
      reinterpret_cast<const std::uint8_t*>(plain_voxel<std::uint64_t>(list, frame)) + index % kFrameVoxels;
  Voxel voxel = 0;
#pragma unroll
  for (unsigned byte = 0; byte < sizeof(Voxel); ++byte)
    voxel |= Voxel{__ldg(bytes + byte * voxels)} << 8 * byte;
  return voxel;
}

template <class Voxel, Voxel (*fetch)(const CutList&, unsigned)>
__device__ void cut_plane(const CutList& list) {
  const unsigned plane_voxels = list.edge * list.edge;
  const unsigned first = list.first_voxel[blockIdx.y] + blockIdx.x * list.block_plane_voxels;
  Voxel* __restrict__ to = reinterpret_cast<Voxel*>(list.slot[blockIdx.y]) + blockIdx.x * plane_voxels;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < plane_voxels; i += brickcache::kCutThreads) {
    to[i] = fetch(list, first + i / list.edge * list.block_row_voxels + i % list.edge);
  }
}

template <class Voxel>
__device__ void cut(const CutList& list) {
  if (list.shuffled_voxels == 0) {
    cut_plane<Voxel, plain_voxel<Voxel>>(list);
  } else {
    cut_plane<Voxel, shuffled_voxel<Voxel>>(list);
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
