#pragma once

#include <cstdint>
#include <vector>

#include "proto/voxel_copy.h"

namespace brickcache {

/// Copies a tile's part of a block. A tile at the volume's edge also clears what lies beyond it, so the
/// tiles of a block write all of it between them, each voxel once. Returns the bricks, by their index in
/// the block, that got a voxel other than zero.
std::vector<std::uint16_t> paste(const ConstVoxelView& tile, const VoxelView& block, const VoxelBox& volume,
                                 BrickFormat brick);

}  // namespace brickcache
