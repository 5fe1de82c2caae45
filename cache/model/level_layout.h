// How one level is cut into blocks for the host pool and into tiles for the readers.
//
// A tile is the unit of reading: one chunk, or a few small ones together. Each voxel of a block comes
// from exactly one tile, so readers never write the same bytes, and a brick is whole once the tiles
// that touch it have been pasted.
#pragma once

#include <cstdint>
#include <optional>

#include "cache/model/memory_plan.h"
#include "proto/octree.h"
#include "proto/tiling.h"

namespace brickcache {

inline constexpr int kMaxBlockEdge = 256;  ///< In voxels, without the ghost layer.
inline constexpr int kMaxBlockHeight = 3;  ///< In the octree: 512 bricks.

/// A block is its octree node, cut back to the bricks that the level has.
struct BlockLayout {
  NodeId node;
  BrickBox bricks;
  VoxelBox box;  ///< With the ghost layer.
  Grid<TileUnit> tile_grid;
  TileBox tiles;
  std::uint64_t bytes = 0;
};

class LevelLayout {
 public:
  /// Takes the largest blocks that suit the plan. Throws `over_limit` if it cannot serve the level.
  LevelLayout(const MemoryPlan& plan, const LevelInfo& level, std::size_t width);

  /// Blocks of 2^block_height bricks a side. Without `tile`, each block is read on its own, in strips.
  LevelLayout(BrickFormat brick, VoxelCoord shape, std::size_t width, int block_height,
              std::optional<VoxelCoord> tile, std::uint64_t large_job_bytes = 0);

  /// The same blocks, read in other tiles.
  LevelLayout with_tile(VoxelCoord tile) const { return {brick_, box_.hi, width_, block_height_, tile}; }

  BrickFormat brick() const { return brick_; }
  const VoxelBox& box() const { return box_; }
  const BrickBox& cores() const { return cores_; }
  std::size_t width() const { return width_; }
  int block_height() const { return block_height_; }
  std::optional<VoxelCoord> tile() const { return tile_; }
  std::uint64_t bytes_of(const VoxelBox& box) const {
    return static_cast<std::uint64_t>(box.count()) * width_;
  }

  /// What a loan counts as. However small its voxels are, it has a record.
  std::uint64_t charge_for(const VoxelBox& cell) const {
    return std::max<std::uint64_t>(bytes_of(cell), brick_.voxels() / 8);
  }

  /// What it takes to decode a chunk: of a reader's heap or, if it is too large for that, of the pool. The
  /// other one is 0.
  std::uint64_t heap_chunk_bytes() const { return large_job_bytes_ > 0 ? 0 : chunk_bytes_; }
  std::uint64_t large_job_bytes() const { return large_job_bytes_; }

  /// The room in which any chunk can be decoded: for the tile, the stored bytes, and the chunk in between.
  std::uint64_t pooled_job_bytes() const { return round_up(chunk_bytes_ / 4 * 13 + kMiB, kAlignmentBytes); }

  /// The bricks that hold any voxel of the level. All others are zero.
  BrickBox occupied() const { return brick_.touching(box_) & NodeId::kAllBricks; }

  /// A brick that reaches the level with its ghost layer alone is a block of its own, so that such
  /// rarely wanted bricks do not widen the others' blocks.
  NodeId block_of(NodeId brick) const {
    return cores_.contains(brick.coord()) ? brick.ancestor(block_height_) : brick;
  }
  BlockLayout block(NodeId node) const;

  /// What the block's tiles are cut back to, and the most that one of them has.
  VoxelBox tile_bounds(const BlockLayout& block) const { return tile_ ? box_ : box_ & block.box; }
  std::uint64_t most_tile_bytes() const;

  VoxelBox tile_box(const BlockLayout& block, TileCoord tile) const;
  TileBox tiles_of(const BlockLayout& block, BrickCoord brick) const;

  /// How many blocks take voxels from a tile. Once they all have, it need not be kept.
  std::int64_t blocks_sharing(const VoxelBox& tile) const;

  /// How many blocks must be in the pool at once, or their tiles are decoded again for those that come late.
  /// More than 1 if tiles span many blocks, as slices do, and are too many to keep.
  std::uint64_t blocks_filled_together(const MemoryPlan& plan) const;

  /// No block is larger.
  BlockLayout first_block() const { return block(NodeId::of_brick({}).ancestor(block_height_)); }

  /// `level` with what clients need to know of this layout filled in.
  LevelInfo describe(const MemoryPlan& plan, LevelInfo level) const;

 private:
  BrickCoord sweep_column(const MemoryPlan& plan) const;

  BrickFormat brick_;
  VoxelBox box_;
  BrickBox cores_;
  std::size_t width_;
  int block_height_;
  std::optional<VoxelCoord> tile_;
  std::uint64_t chunk_bytes_ = 0;
  std::uint64_t large_job_bytes_;
};

}  // namespace brickcache
