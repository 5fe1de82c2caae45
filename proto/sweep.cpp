#include "proto/sweep.h"

#include "proto/byte_size.h"
#include "proto/request.h"
#include "proto/tiling.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kUsualStageBricks = 4096;

}  // namespace

Sweep::Sweep(const LevelInfo& level, const BrickBox& bricks, std::uint64_t stage_bricks)
    : bricks_(bricks),
      block_edge_(level.block_edge_bricks),
      stages_{BrickCoord::all(block_edge_),
              BrickCoord::per_axis([&](int i) { return bricks.lo[i] / block_edge_ * block_edge_; })} {
  grow(bricks.hi, stage_bricks);
}

Sweep Sweep::for_reading(const LevelInfo& level, BrickFormat brick, const BrickBox& bricks) {
  Sweep sweep(level, bricks, 0);
  sweep.column_ = level.sweep_column;
  if (const auto unit = level.decoded_at_once())
    sweep.grow(brick.covering({{}, *unit}).hi, file_share(level.host_capacity_bricks));
  sweep.grow(bricks.hi, std::min(level.host_capacity_bricks / 3, kUsualStageBricks));
  return sweep;
}

/// Of the first stage, counted from its blocks' start, as the pool has to hold them.
std::uint64_t Sweep::stage_bricks() const {
  return static_cast<std::uint64_t>((stages_.cell({}) & BrickBox{stages_.origin, bricks_.hi}).count());
}

void Sweep::grow(BrickCoord wanted_bricks, std::uint64_t limit_bricks) {
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    std::int64_t& step = stages_.step[axis];
    while (step < std::min({wanted_bricks[axis], column_[axis], bricks_.hi[axis] - stages_.origin[axis]})) {
      step += block_edge_;
      if (stage_bricks() > std::min<std::uint64_t>(limit_bricks, kMaxBatchBricks)) {
        step -= block_edge_;
        return;
      }
    }
  }
}

void Sweep::for_each(const std::function<void(const BrickBox&)>& visit) const {
  const Grid<struct ColumnUnit, BrickUnit> columns{column_, stages_.origin};
  columns.cells_touching(bricks_).for_each([&](auto at) {
    const BrickBox column = columns.cell(at) & bricks_;
    const decltype(stages_) stages{stages_.step, columns.cell(at).lo};
    stages.cells_touching(column).for_each([&](auto stage) { visit(stages.cell(stage) & column); });
  });
}

std::chrono::milliseconds patience_for(std::uint64_t bytes) {
  return std::chrono::minutes(2) + std::chrono::seconds(bytes / (2 * kMiB));
}

std::chrono::milliseconds patience_for(const LevelInfo& level, std::uint64_t bytes) {
  const auto [z, y, x] = level.scale;
  // A gzip stream is unpacked whole for its first voxel, though at many times the rate that is allowed for.
  const double whole_bytes = claimed_bytes(level.shape, 1) * z * y * x / 8;
  return patience_for(static_cast<std::uint64_t>(
      std::min(static_cast<double>(bytes) * (level.derived ? 27 * z * y * x : 1) + whole_bytes, 1e13)));
}

}  // namespace brickcache
