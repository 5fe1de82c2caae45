// The order in which to take a region that may be far larger than the cache.
#pragma once

#include <chrono>
#include <functional>

#include "proto/volume.h"

namespace brickcache {

/// How much of the host pool, or of the room to decode in, the reads of one file may hold.
constexpr std::uint64_t file_share(std::uint64_t capacity) {
  return level_share(capacity);
}

/// Cuts a box of bricks into stages of whole blocks.
class Sweep {
 public:
  /// Stages of about `stage_bricks`, long in x first.
  Sweep(const LevelInfo& level, const BrickBox& bricks, std::uint64_t stage_bricks);

  /// Stages that suit the host pool, one column after another. Where a chunk spans many blocks, as a slice
  /// does, a stage takes as many of those as the pool holds: blocks that are wanted together share each
  /// decode.
  static Sweep for_reading(const LevelInfo& level, BrickFormat brick, const BrickBox& bricks);

  BrickCoord stage_shape() const { return stages_.step; }
  std::uint64_t stage_bricks() const;

  /// 2 if the next stage can be asked for before this one ends, so that the readers never run dry.
  std::size_t stages_in_flight(const LevelInfo& level) const {
    return 2 * stage_bricks() <= file_share(level.host_capacity_bricks) ? 2 : 1;
  }
  void for_each(const std::function<void(const BrickBox&)>& visit) const;

 private:
  void grow(BrickCoord wanted_bricks, std::uint64_t limit_bricks);

  BrickBox bricks_;
  std::int64_t block_edge_;
  BrickCoord column_ = LevelInfo().sweep_column;
  Grid<struct StageUnit, BrickUnit> stages_;
};

/// A deadline for a stage that only a stuck cache would miss, however slow the disk.
std::chrono::milliseconds patience_for(std::uint64_t bytes);

/// The same for bricks of a level, which allows for all that deriving them may have to read.
std::chrono::milliseconds patience_for(const LevelInfo& level, std::uint64_t bytes);

}  // namespace brickcache
