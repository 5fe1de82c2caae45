#include "cache/reader/paste.h"

#include <algorithm>

#include "cache/codec/shuffle.h"
#include "cache/reader/brick_ranges.h"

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

BrickRanges ranges_for(const VoxelBox& tile, const VoxelView& block, BrickFormat brick, VoxelType type) {
  return {tile & block.box, brick.covering(block.box.grown(-brick.ghost)), brick, type};
}

void clear_beyond(const ConstVoxelView& tile, const VoxelView& block, const VoxelBox& volume) {
  // Grow the box one face at a time, clearing each slab that it gains.
  VoxelBox done = tile.box & block.box;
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
}

}  // namespace

std::vector<PastedBrick> paste(const ConstVoxelView& tile, const VoxelView& block, const VoxelBox& volume,
                               BrickFormat brick, VoxelType type) {
  BrickRanges ranges = ranges_for(tile.box, block, brick, type);
  ranges.add(tile);
  map_pages(block, tile.box & block.box);
  copy_voxels(tile, block, tile.box & block.box);
  clear_beyond(tile, block, volume);
  return ranges.take();
}

std::vector<std::vector<PastedBrick>> paste_shuffled(const ConstVoxelView& tile,
                                                     std::span<const VoxelView> blocks, std::byte* plain,
                                                     const VoxelBox& volume, BrickFormat brick,
                                                     VoxelType type) {
  constexpr std::size_t kSlabBytes = 16 << 10;
  std::vector<BrickRanges> ranges;
  ranges.reserve(blocks.size());
  for (const VoxelView& block : blocks) {
    ranges.push_back(ranges_for(tile.box, block, brick, type));
    map_pages(block, tile.box & block.box);
    clear_beyond(tile, block, volume);
  }
  const std::size_t plane_bytes = tile.bytes() / static_cast<std::size_t>(tile.box.shape().z);
  const std::size_t planes = std::max<std::size_t>(kSlabBytes / plane_bytes, 1);
  std::vector<std::byte> memory(planes * plane_bytes);
  for (VoxelView slab{memory.data(), tile.box, tile.width}; slab.box.lo.z < tile.box.hi.z;
       slab.box.lo.z = slab.box.hi.z) {
    slab.box.hi.z = std::min(slab.box.lo.z + static_cast<std::int64_t>(planes), tile.box.hi.z);
    const std::size_t first = tile.box.index_of(slab.box.lo);
    unshuffle_part({tile.data, tile.bytes()}, first, {slab.data, slab.bytes()}, tile.width);
    if (plain != nullptr) std::copy_n(slab.data, slab.bytes(), plain + first * tile.width);
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const VoxelBox shared = slab.box & blocks[i].box;
      if (shared.empty()) continue;
      ranges[i].add(slab.as_const());
      copy_voxels(slab.as_const(), blocks[i], shared);
    }
  }
  std::vector<std::vector<PastedBrick>> pasted(blocks.size());
  std::ranges::transform(ranges, pasted.begin(), &BrickRanges::take);
  return pasted;
}

}  // namespace brickcache
