// The tiles in which a level is read and kept in host memory. Client and daemon must cut it alike.
#pragma once

#include "proto/byte_size.h"
#include "proto/volume.h"

namespace brickcache {

struct TileUnit;
using TileCoord = Coord<TileUnit>;
using TileBox = Box<TileUnit>;

inline constexpr std::uint64_t kMaxStripBytes = 512 * kKiB;

/// In floating point: a file can claim any size.
double claimed_bytes(VoxelCoord shape, std::size_t width);

/// One chunk, a section of a large one, or a few small ones. None if the level has no chunks.
std::optional<VoxelCoord> tile_for(const LevelInfo& level, std::size_t width);

/// A tile of an unchunked level that wastes little on boxes of the `wanted` shape. A plane along y, for one,
/// gets a few rows from each of many planes.
VoxelCoord strip_for(VoxelCoord wanted, VoxelCoord level_shape, std::size_t width);

}  // namespace brickcache
