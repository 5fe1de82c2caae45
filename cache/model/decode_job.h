// What the policy asks of a back end that decodes tiles, and makes bricks of them.
#pragma once

#include <memory>
#include <vector>

#include "cache/model/read_job.h"

namespace brickcache {

inline constexpr std::size_t kMaxTilesInJob = 2048;
inline constexpr std::int64_t kMaxTilesInSet = 4096;

/// In place of the offset of a tile that is zero.
inline constexpr std::uint64_t kZeroTile = UINT64_MAX;

struct TileDecode {
  PackedPlace from;
  std::uint64_t offset = 0;  ///< In the device's pool.
  VoxelCoord shape;

  /// zstd's literals wait where the voxels will go, if that is large enough.
  bool needs_scratch(std::size_t width) const {
    return (from.size.kinds & bit_of(StreamKind::zstd)) != 0 &&
           from.size.decoded_bytes > shape.product() * width;
  }
  std::uint64_t decoded_room() const { return round_up(from.size.decoded_bytes + 32, kAlignmentBytes); }

  /// Of its lane's work area.
  std::uint64_t work_bytes(std::size_t width) const {
    return from.size.plain() ? 0 : from.extent_bytes() + decoded_room() * (needs_scratch(width) ? 2 : 1);
  }
};

/// Some of the tiles of one block, decoded in the device's pool.
struct TileSet {
  VoxelType type = VoxelType::uint8;
  Grid<TileUnit> grid;
  VoxelBox bounds;  ///< That the tiles are cut back to.
  TileBox tiles;
  std::vector<std::uint64_t> offsets;

  TileBox touching(const VoxelBox& box) const { return grid.cells_touching(box & bounds); }
};

struct TiledBrick {
  std::shared_ptr<const TileSet> tiles;
  VoxelBox extent;
  std::uint64_t slot_offset = 0;
};

struct BrickValues {
  ValueRange range;
  bool nonzero = false;
};

/// It has tiles to decode or, on the measuring lane, bricks to find the values of.
struct DecodeJob {
  std::size_t lane = 0;
  std::size_t width = 1;
  std::vector<TileDecode> tiles{};
  std::vector<TiledBrick> bricks{};
};

/// Empty if the device has failed.
struct DecodeResult {
  std::vector<bool> decoded;
  std::vector<BrickValues> values;
};

}  // namespace brickcache
