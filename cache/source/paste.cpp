#include "cache/source/paste.h"

#include "cache/source/brick_ranges.h"

namespace brickcache {
namespace {

/// A write to a shared page that this process has not met maps that page alone. A read maps its neighbours
/// too, at a seventh of the cost for each.
void map_pages(const VoxelView& view, const VoxelBox& region) {
  constexpr std::ptrdiff_t kMappedTogether = 32 << 10;
  for (std::int64_t z = region.lo.z; z < region.hi.z; ++z) {
    const volatile std::byte* first = view.at({z, region.lo.y, region.lo.x});
    for (std::ptrdiff_t at = view.at({z, region.hi.y - 1, region.lo.x}) - first; at > 0;
         at -= kMappedTogether)
      static_cast<void>(std::byte{first[at]});
    static_cast<void>(std::byte{*first});
  }
}

}  // namespace

std::vector<PastedBrick> paste(const ConstVoxelView& tile, const VoxelView& block, const VoxelBox& volume,
                               BrickFormat brick, VoxelType type) {
  const VoxelBox shared = tile.box & block.box;
  // First, while the tile is still in the core's cache.
  std::vector<PastedBrick> pasted =
      brick_ranges(tile, shared, brick.covering(block.box.grown(-brick.ghost)), brick, type);
  map_pages(block, shared);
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

  return pasted;
}

}  // namespace brickcache
