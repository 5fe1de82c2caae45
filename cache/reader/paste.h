#pragma once

#include <span>
#include <vector>

#include "cache/model/read_job.h"
#include "util/voxels/copy.h"

namespace brickcache {

/// Copies a tile's part of a block. A tile at the volume's edge also clears what lies beyond it, so the
/// tiles of a block write all of it between them, each voxel once. Returns what each brick got.
std::vector<PastedBrick> paste(const ConstVoxelView& tile, const VoxelView& block, const VoxelBox& volume,
                               BrickFormat brick, VoxelType type);

/// The same for several blocks, from a tile whose bytes are still shuffled. A few planes at a time are
/// unshuffled, scanned and copied, so the plain voxels never leave the core's first cache. They also go to
/// `plain`, if given.
std::vector<std::vector<PastedBrick>> paste_shuffled(const ConstVoxelView& tile,
                                                     std::span<const VoxelView> blocks, std::byte* plain,
                                                     const VoxelBox& volume, BrickFormat brick,
                                                     VoxelType type);

}  // namespace brickcache
