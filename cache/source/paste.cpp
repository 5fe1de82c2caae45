#include "cache/source/paste.h"

namespace brickcache {

std::vector<std::uint16_t> paste(const ConstVoxelView& tile, const VoxelView& block, const VoxelBox& volume,
                                 BrickFormat brick) {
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

  std::vector<std::uint16_t> nonzero;
  const BrickBox bricks = brick.covering(block.box.grown(-brick.ghost));
  (brick.touching(shared) & bricks).for_each([&](BrickCoord at) {
    if (!all_zero(tile, brick.extent(at) & shared))
      nonzero.push_back(static_cast<std::uint16_t>(bricks.index_of(at)));
  });
  return nonzero;
}

}  // namespace brickcache
