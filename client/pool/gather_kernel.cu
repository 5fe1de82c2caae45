// Copies pieces into patches. The grid is (groups of planes, pieces, parts of a plane).
#include "client/pool/gather_kernel.h"

namespace {

using brickcache::GatherList;
using brickcache::kGatherPlanes;

template <class Voxel>
__device__ void gather(const GatherList& list) {
  const GatherList::Entry piece = list.pieces[blockIdx.y];
  const unsigned first = blockIdx.x * kGatherPlanes;
  if (first >= piece.planes) return;
  const unsigned planes = piece.planes - first;
  const unsigned area = unsigned{piece.rows} * piece.columns;
  const unsigned from_z = list.dense ? area : list.from_z;
  const unsigned from_y = list.dense ? piece.columns : list.from_y;
  const unsigned end = min(area, (blockIdx.z + 1) * brickcache::kGatherArea);
  for (unsigned i = blockIdx.z * brickcache::kGatherArea + threadIdx.x; i < end;
       i += brickcache::kGatherThreads) {
    const unsigned y = i / piece.columns;
    const unsigned x = i % piece.columns;
    const Voxel* from =
        reinterpret_cast<const Voxel*>(piece.from) + (first * from_z + y * from_y + x * list.from_x);
    Voxel* to = reinterpret_cast<Voxel*>(piece.to) +
                (first * list.to_z + y * list.to_y + static_cast<int>(x) * list.to_x);
    // All loads go out before the first store has to wait for one.
    Voxel column[kGatherPlanes];
#pragma unroll
    for (unsigned z = 0; z < kGatherPlanes; ++z) {
      if (z < planes) column[z] = from[z * from_z];
    }
#pragma unroll
    for (unsigned z = 0; z < kGatherPlanes; ++z) {
      if (z < planes) to[z * list.to_z] = column[z];
    }
  }
}

}  // namespace

extern "C" {
__global__ void gather_1(const __grid_constant__ GatherList list) {
  gather<std::uint8_t>(list);
}
__global__ void gather_2(const __grid_constant__ GatherList list) {
  gather<std::uint16_t>(list);
}
__global__ void gather_4(const __grid_constant__ GatherList list) {
  gather<std::uint32_t>(list);
}
__global__ void gather_8(const __grid_constant__ GatherList list) {
  gather<std::uint64_t>(list);
}
}
