// Copies bricks from slots into a 3D texture. The grid is (planes of a brick, bricks).
#include "client/atlas/fill_kernel.h"

namespace {

using brickcache::FillList;

template <class Voxel>
__device__ void fill(const FillList& list) {
  const FillList::Entry brick = list.bricks[blockIdx.y];
  const unsigned area = list.edge * list.edge;
  const Voxel* const plane = reinterpret_cast<const Voxel*>(brick.slot) + blockIdx.x * area;
  for (unsigned i = threadIdx.x; i < area; i += brickcache::kFillThreads) {
    Voxel voxel = plane[i];
    if constexpr (sizeof(Voxel) <= 2) voxel = brickcache::texel_of(voxel, brick.base, brick.shift);
    surf3Dwrite(voxel, list.surface, (brick.corner[0] + i % list.edge) * sizeof(Voxel),
                brick.corner[1] + i / list.edge, brick.corner[2] + blockIdx.x);
  }
}

}  // namespace

#define BY_WIDTH(width, Voxel)                                                     \
  extern "C" __global__ void fill_##width(const __grid_constant__ FillList list) { \
    fill<Voxel>(list);                                                             \
  }
BY_WIDTH(1, unsigned char)
BY_WIDTH(2, unsigned short)
BY_WIDTH(4, unsigned)
BY_WIDTH(8, uint2)
