// What the policy asks of a back end.
#pragma once

#include <cstdint>
#include <vector>
#include "cache/model/decode_job.h"
#include "proto/geometry.h"

namespace brickcache {

/// One brick to cut out of a block into a slot.
struct BrickCopy {
  std::uint64_t block_offset = 0;
  VoxelCoord block_shape;
  VoxelCoord origin;  ///< Of the brick's first ghost voxel, within the block.
  std::uint64_t slot_offset = 0;
};

struct Upload {
  std::size_t lane = 0;
  std::size_t width = 1;

  /// All copies are from one block, which goes up whole and is cut on the device.
  bool whole_block = false;
  std::vector<BrickCopy> copies;
  std::vector<TiledBrick> from_tiles{};  ///< In place of copies: the device cuts these out of its tiles.
};

}  // namespace brickcache
