// Turns the policy's jobs into what the code in cache/warp/ takes. `pool` is the address of the device's
// pool.
#pragma once

#include "cache/model/decode_job.h"
#include "cache/warp/bricks.h"
#include "cache/warp/tile_order.h"

namespace brickcache {

/// The packed tiles go to the start of the lane's work area, one after the other.
std::vector<warp::TileOrder> tile_orders(const DecodeJob& job, const MemoryPlan& plan, std::uint8_t* pool);

/// Adds the addresses of the brick's tiles to `tiles`, which the order must then be pointed to.
warp::BrickOrder brick_order(const TiledBrick& brick, std::uint8_t* pool,
                             std::vector<const std::uint8_t*>& tiles);

inline void merge(BrickValues& all, const warp::ColumnValues& part) {
  all.range.widen({part.lo, part.hi});
  all.nonzero = all.nonzero || part.nonzero != 0;
}

}  // namespace brickcache
