#include "cache/model/level_layout.h"

#include <fmt/format.h>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::int64_t kStripEdge = 16;
constexpr double kMaxLevelBytes = 0x1p62;

void check_limits(const MemoryPlan& plan, const LevelInfo& level, std::size_t width) {
  const std::int64_t longest = NodeId::kBricksPerAxis * plan.brick.size;
  if (std::max({level.shape.z, level.shape.y, level.shape.x}) > longest ||
      claimed_bytes(level.shape, width) > kMaxLevelBytes) {
    throw Error(ErrorCode::over_limit,
                fmt::format("its shape, {}, is past the limit of {} voxels an axis and 4 EiB in all",
                            shape_text(level.shape), longest));
  }
  if (width > plan.slots.max_width) {
    throw Error(ErrorCode::over_limit,
                fmt::format("its {}-bit voxels need a daemon with --gpu-memory {} or more, or smaller bricks",
                            8 * width, size_argument(gpu_budget_for(plan, width))));
  }
  if (plan.slots.slot_bytes(width) > plan.pool.segment_bytes) {
    throw Error(
        ErrorCode::over_limit,
        fmt::format("its {}-bit voxels need a daemon with --host-memory {} or more, or smaller bricks",
                    8 * width, size_argument(host_budget_for_block(plan, plan.slots.slot_bytes(width)))));
  }
  if (!level.chunk) return;
  // A stored chunk may span other time points and channels, which are decoded with it.
  if (level.chunk_bytes > kMaxChunkBytes) {
    throw Error(ErrorCode::over_limit, fmt::format("its chunks of {} are past the limit of {}",
                                                   size_text(level.chunk_bytes), size_text(kMaxChunkBytes)));
  }
  if (level.chunk_bytes > plan.max_chunk_bytes()) {
    throw Error(ErrorCode::over_limit,
                fmt::format("its chunks of {} need a daemon with --host-memory {} or more",
                            size_text(level.chunk_bytes),
                            size_argument(host_budget_for_chunk(plan, level.chunk_bytes))));
  }
}

}  // namespace

LevelLayout::LevelLayout(BrickFormat brick, VoxelCoord shape, std::size_t width, int block_height,
                         std::optional<VoxelCoord> tile, std::uint64_t large_job_bytes)
    : brick_(brick),
      box_{{}, shape},
      cores_(brick.covering(box_)),
      width_(width),
      block_height_(block_height),
      tile_(tile),
      large_job_bytes_(large_job_bytes) {}

LevelLayout::LevelLayout(const MemoryPlan& plan, const LevelInfo& level, std::size_t width)
    : LevelLayout(plan.brick, level.shape, width, 0, std::nullopt) {
  check_limits(plan, level, width);
  chunk_bytes_ = level.chunk_bytes;
  tile_ = tile_for(level, width);
  if (chunk_bytes_ > plan.decoding_bytes)
    large_job_bytes_ = std::min(pooled_job_bytes(), plan.large_job_bytes());

  // The tallest block that the host pool holds several of; or, if a shorter one opens the whole-block
  // path by fitting the staging buffer, that one.
  int for_host = 0;
  int for_staging = 0;
  for (block_height_ = 1; block_height_ <= kMaxBlockHeight && brick_.size << block_height_ <= kMaxBlockEdge;
       ++block_height_) {
    const std::uint64_t bytes = first_block().bytes;
    if (bytes > plan.pool.bytes() / kMinBlocksInPool) break;
    for_host = block_height_;
    if (bytes <= plan.staging_bytes) for_staging = block_height_;
  }
  block_height_ = for_staging > 0 ? for_staging : for_host;
}

BlockLayout LevelLayout::block(NodeId node) const {
  BlockLayout block;
  block.node = node;
  block.bricks = node.is_brick() ? node.bricks() : node.bricks() & cores_;
  block.box = brick_.core(block.bricks).grown(brick_.ghost);
  block.tile_grid = tile_ ? Grid<TileUnit>{*tile_}
                          : Grid<TileUnit>{{kStripEdge, kStripEdge, block.box.shape().x}, block.box.lo};
  block.tiles = block.tile_grid.cells_touching(block.box & box_);
  block.bytes = static_cast<std::uint64_t>(block.box.count()) * width_;
  return block;
}

VoxelBox LevelLayout::tile_box(const BlockLayout& block, TileCoord tile) const {
  return block.tile_grid.cell(tile) & tile_bounds(block);
}

std::uint64_t LevelLayout::most_tile_bytes() const {
  return bytes_of({{}, tile_ ? *tile_ : first_block().tile_grid.step});
}

TileBox LevelLayout::tiles_of(const BlockLayout& block, BrickCoord brick) const {
  return block.tile_grid.cells_touching(brick_.extent(brick) & box_);
}

std::int64_t LevelLayout::blocks_sharing(const VoxelBox& tile) const {
  if (!tile_) return 1;
  const Grid<struct BlockUnit, BrickUnit> blocks{BrickCoord::all(std::int64_t{1} << block_height_)};
  return blocks.cells_touching(brick_.touching(tile) & cores_).count();
}

std::uint64_t LevelLayout::blocks_filled_together(const MemoryPlan& plan) const {
  if (!tile_ || std::max({tile_->z, tile_->y, tile_->x}) <= brick_.size << block_height_) return 1;
  const double tile_bytes = static_cast<double>(first_block().tiles.count()) * claimed_bytes(*tile_, width_);
  return 2 * tile_bytes > static_cast<double>(plan.passage.bytes()) ? blocks_sharing({{}, *tile_}) : 1;
}

/// The tiles on both sides of a block's face serve two layers of blocks. If those of a whole layer do not
/// stay in the pool until the next, a sweep goes column by column, and decodes twice only where columns meet.
BrickCoord LevelLayout::sweep_column(const MemoryPlan& plan) const {
  const std::int64_t edge = std::int64_t{1} << block_height_;
  const std::int64_t block = edge * brick_.size;
  const auto blocks = BrickCoord::per_axis([&](int i) { return ceil_div(cores_.hi[i], edge); });
  const BrickCoord whole = blocks * BrickCoord::all(edge);
  if (!tile_ || brick_.ghost == 0 || blocks.z == 1) return whole;
  const VoxelCoord tile = *tile_;
  const auto share_twice = [&](int axis, std::int64_t parts) {
    return 1 + static_cast<double>(2 * tile[axis] * (parts - 1)) / static_cast<double>(box_.hi[axis]);
  };
  for (BrickCoord column = blocks;;) {
    const auto parts = BrickCoord::per_axis([&](int i) { return ceil_div(blocks[i], column[i]); });
    if (share_twice(1, parts.y) * share_twice(2, parts.x) >= share_twice(0, blocks.z)) return whole;
    const auto own = VoxelCoord::per_axis([&](int i) { return std::min(column[i] * block, box_.hi[i]); });
    const auto rim =
        VoxelCoord::per_axis([&](int i) { return std::min<std::int64_t>(parts[i] - 1, 2) * tile[i]; });
    const VoxelCoord read = own + rim;
    // Between two layers, between two rows of one, and along the rim, which nobody comes back for.
    const double kept = claimed_bytes({2 * tile.z, read.y, read.x}, width_) +
                        claimed_bytes({block + 2 * tile.z, 2 * tile.y, read.x}, width_) +
                        claimed_bytes({block, 2 * rim.y, read.x}, width_) +
                        claimed_bytes({block, read.y, 2 * rim.x}, width_);
    if (kept <= static_cast<double>(plan.passage.bytes())) return column * BrickCoord::all(edge);
    const int axis = column.y >= column.x ? 1 : 2;
    if (column[axis] == 1) return whole;
    column[axis] = std::min(ceil_div(blocks[axis], parts[axis] + 1), column[axis] - 1);
  }
}

LevelInfo LevelLayout::describe(const MemoryPlan& plan, LevelInfo level) const {
  const BlockLayout full = first_block();
  const std::uint64_t room_bytes = plan.pool.bytes() - large_job_bytes_;
  const std::uint64_t block_bytes = round_up(full.bytes, kAlignmentBytes);
  const std::uint64_t blocks =
      room_bytes / plan.pool.segment_bytes * (plan.pool.segment_bytes / block_bytes) +
      room_bytes % plan.pool.segment_bytes / block_bytes;
  level.block_edge_bricks = std::int64_t{1} << block_height_;
  level.sweep_column = sweep_column(plan);
  level.gpu_capacity_bricks = plan.slots.capacity(width_);
  level.host_capacity_bricks = blocks * static_cast<std::uint64_t>(full.bricks.count());
  level.quota_bricks = plan.quota_bytes / plan.slots.slot_bytes(width_);
  return level;
}

}  // namespace brickcache
