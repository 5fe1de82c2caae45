#pragma once

#include <vector>

#include "cache/policy/work.h"
#include "proto/voxel_copy.h"

namespace brickcache {

/// Copies a tile's part of a block. A tile at the volume's edge also clears what lies beyond it, so the
/// tiles of a block write all of it between them, each voxel once. Returns what each brick got.
std::vector<PastedBrick> paste(const ConstVoxelView& tile, const VoxelView& block, const VoxelBox& volume,
                               BrickFormat brick, VoxelType type);

}  // namespace brickcache
