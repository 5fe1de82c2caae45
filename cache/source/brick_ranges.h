#pragma once

#include <vector>

#include "cache/policy/work.h"
#include "proto/voxel_copy.h"

namespace brickcache {

/// What `region` of the tile gives each brick that holds any of it. `bricks` are those of a block.
std::vector<PastedBrick> brick_ranges(const ConstVoxelView& tile, const VoxelBox& region,
                                      const BrickBox& bricks, BrickFormat format, VoxelType type);

}  // namespace brickcache
