// Copies pieces into patches.
#include "client/pool/gather_kernel.h"

namespace {

using brickcache::GatherList;
using brickcache::kGatherPlanes;
using brickcache::kGatherThreads;
using brickcache::SlotList;

/// The grid is (groups of planes, pieces, parts of a plane).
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

/// The grid is the blocks of all pieces. A warp writes along a row, whatever bricks that crosses.
template <class Voxel>
__device__ void from_slots(const SlotList& list) {
  const auto* const entries = reinterpret_cast<const SlotList::Entry*>(list.words);
  unsigned own = 0;
  for (unsigned step = 1U << (31 - __clz(list.count)); step > 0; step /= 2) {
    if (own + step < list.count && entries[own + step].first_block <= blockIdx.x) own += step;
  }
  const SlotList::Entry piece = entries[own];
  const unsigned area = unsigned{piece.count[1]} * piece.count[2];
  const unsigned blocks_in_plane = (area + kGatherThreads - 1) / kGatherThreads;
  const unsigned block = blockIdx.x - piece.first_block;
  const unsigned place = block % blocks_in_plane * kGatherThreads + threadIdx.x;
  if (place >= area) return;
  const unsigned voxel[3]{block / blocks_in_plane * SlotList::kPlanes, place / piece.count[2],
                          place % piece.count[2]};
  unsigned brick[3];
  unsigned within[3];
  for (int i = 0; i < 3; ++i) {
    const unsigned at = piece.first[i] + voxel[i] * list.step[i];
    brick[i] = __umulhi(at, list.reciprocal);
    within[i] = at - brick[i] * list.size;
  }
  const unsigned planes = min(piece.count[0] - voxel[0], SlotList::kPlanes);
  const unsigned in_plane = within[1] * list.edge + within[2];
  unsigned entry = piece.table + (brick[0] * piece.brick_rows + brick[1]) * piece.brick_columns + brick[2];
  Voxel* to = reinterpret_cast<Voxel*>(piece.to) +
              (voxel[0] * list.to_z + voxel[1] * list.to_y + static_cast<int>(voxel[2]) * list.to_x);
  // A brick's planes at a time.
  for (unsigned done = 0, z = within[0]; done < planes; entry += piece.brick_rows * piece.brick_columns) {
    const unsigned step = list.step[0];
    const unsigned count = min(planes - done, step == 0   ? planes
                                              : step == 1 ? list.size - z
                                                          : (list.size - z + step - 1) / step);
    if (const std::uint32_t offset = list.words[entry]; offset != UINT32_MAX) {
      const Voxel* from =
          reinterpret_cast<const Voxel*>(list.cores + std::uint64_t{offset} * SlotList::kOffsetUnit) +
          (z * list.edge * list.edge + in_plane);
      const unsigned from_z = step * list.edge * list.edge;
      Voxel column[SlotList::kPlanes];
#pragma unroll
      for (unsigned i = 0; i < SlotList::kPlanes; ++i) {
        if (i < count) column[i] = __ldg(from + i * from_z);
      }
#pragma unroll
      for (unsigned i = 0; i < SlotList::kPlanes; ++i) {
        if (i < count) to[i * list.to_z] = column[i];
      }
    }
    to += count * list.to_z;
    done += count;
    z += count * step - list.size;
  }
}

}  // namespace

#define BY_WIDTH(width, Voxel)                                                           \
  extern "C" __global__ void gather_##width(const __grid_constant__ GatherList list) {   \
    gather<Voxel>(list);                                                                 \
  }                                                                                      \
  extern "C" __global__ void from_slots_##width(const __grid_constant__ SlotList list) { \
    from_slots<Voxel>(list);                                                             \
  }
BY_WIDTH(1, std::uint8_t)
BY_WIDTH(2, std::uint16_t)
BY_WIDTH(4, std::uint32_t)
BY_WIDTH(8, std::uint64_t)
