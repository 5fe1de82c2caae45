#include "cache/backend/orders.h"

#include "proto/error.h"

namespace brickcache {

std::vector<warp::TileOrder> tile_orders(const DecodeJob& job, const MemoryPlan& plan, std::uint8_t* pool) {
  std::uint8_t* packed = pool + plan.work_offset(job.lane);
  std::uint8_t* decoded = packed + plan.work_bytes;
  std::uint32_t streams = 0;
  std::vector<warp::TileOrder> orders;
  orders.reserve(job.tiles.size());
  for (const TileDecode& tile : job.tiles) {
    std::uint8_t* const voxels = pool + tile.offset;
    warp::TileOrder& order = orders.emplace_back(warp::TileOrder{
        voxels, nullptr, voxels, voxels, tile.from.size, warp::TileOrder::shape_of(tile.shape), streams});
    if (tile.from.size.plain()) continue;
    order.packed = std::exchange(packed, packed + tile.from.extent_bytes());
    order.decoded = decoded -= tile.decoded_room();
    if (tile.needs_scratch(job.width)) order.scratch = decoded -= tile.decoded_room();
    streams += tile.from.size.streams;
  }
  invariant(packed <= decoded && orders.size() <= kMaxTilesInJob, "a job fits its lane");
  return orders;
}

warp::BrickOrder brick_order(const TiledBrick& brick, std::uint8_t* pool,
                             std::vector<const std::uint8_t*>& tiles) {
  const TileSet& set = *brick.tiles;
  const TileBox own = set.touching(brick.extent);
  const VoxelBox cells{set.grid.cell(own.lo).lo, set.grid.cell(own.hi).lo};
  const VoxelBox filled = cells & set.bounds;
  warp::BrickOrder order{.edge = static_cast<std::int32_t>(brick.extent.shape().x),
                         .slot = pool + brick.slot_offset};
  for (int i = 0; i < kAxes; ++i) {
    const auto near = [&](VoxelCoord at) { return static_cast<std::int32_t>(at[i] - brick.extent.lo[i]); };
    order.axes[i] = {near(cells.lo), static_cast<std::int32_t>(set.grid.step[i]), near(filled.lo),
                     near(filled.hi), static_cast<std::int32_t>(own.shape()[i])};
  }
  own.for_each([&](TileCoord at) {
    const std::uint64_t offset = set.offsets[set.tiles.index_of(at)];
    tiles.push_back(offset == kZeroTile ? nullptr : pool + offset);
  });
  return order;
}

}  // namespace brickcache
