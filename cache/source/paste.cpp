#include "cache/source/paste.h"

#include <algorithm>

#include <limits>

#include "proto/voxel_dispatch.h"

namespace brickcache {
namespace {

template <class T>
void widen_columns(const T* __restrict row, T* __restrict lows, T* __restrict highs, std::size_t length) {
  for (std::size_t x = 0; x < length; ++x) {
    lows[x] = row[x] < lows[x] ? row[x] : lows[x];
    highs[x] = row[x] > highs[x] ? row[x] : highs[x];
  }
}

/// Extremes are kept for each column, so that the work on a row is plain vector minima and maxima. A
/// comparison with NaN is false, which leaves it out.
template <class T>
ValueRange range_in(const ConstVoxelView& view, VoxelBox region) {
  using Limits = std::numeric_limits<T>;
  const auto length = static_cast<std::size_t>(region.shape().x);
  std::vector<T> lows(length, Limits::has_infinity ? Limits::infinity() : Limits::max());
  std::vector<T> highs(length, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
  region.hi.x = region.lo.x + 1;
  region.for_each([&](VoxelCoord first) {
    widen_columns(reinterpret_cast<const T*>(view.at(first)), lows.data(), highs.data(), length);
  });
  return {static_cast<float>(std::ranges::min(lows)), static_cast<float>(std::ranges::max(highs))};
}

}  // namespace

std::vector<PastedBrick> paste(const ConstVoxelView& tile, const VoxelView& block, const VoxelBox& volume,
                               BrickFormat brick, VoxelType type) {
  const VoxelBox shared = tile.box & block.box;
  copy_voxels(tile, block, shared);

  // Grow the box one face at a time, clearing each slab that it gains.
  VoxelBox done = shared;
  for (int axis = 0; axis < kAxes; ++axis) {
    if (tile.box.lo[axis] == volume.lo[axis]) {
      VoxelBox before = done;
      before.hi[axis] = done.lo[axis];
      before.lo[axis] = done.lo[axis] = block.box.lo[axis];
      zero_voxels(block, before);
    }
    if (tile.box.hi[axis] == volume.hi[axis]) {
      VoxelBox after = done;
      after.lo[axis] = done.hi[axis];
      after.hi[axis] = done.hi[axis] = block.box.hi[axis];
      zero_voxels(block, after);
    }
  }

  std::vector<PastedBrick> pasted;
  const BrickBox bricks = brick.covering(block.box.grown(-brick.ghost));
  (brick.touching(shared) & bricks).for_each([&](BrickCoord at) {
    const VoxelBox part = brick.extent(at) & shared;
    const bool nonzero = !all_zero(tile, part);
    const auto range = [&]<class T>(T /*voxel*/) { return range_in<T>(tile, part); };
    pasted.push_back({static_cast<std::uint16_t>(bricks.index_of(at)), nonzero,
                      nonzero ? with_voxel_type(type, range) : ValueRange{0, 0}});
  });
  return pasted;
}

}  // namespace brickcache
