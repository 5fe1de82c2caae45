#include "server/catalog/pyramid.h"

#include <algorithm>
#include <cmath>

#include "proto/sweep.h"

namespace brickcache {
namespace {

// A chunk is built from eight bricks, which may lie in eight blocks.
constexpr std::uint64_t kMinHostBricks = 10;

// However far apart an array's spacings are.
constexpr std::size_t kMaxAnisotropicLevels = 8;

LevelLayout derived_layout(const MemoryPlan& plan, const LevelInfo& level, std::size_t width) {
  return LevelLayout(plan, {level.shape}, width).with_tile(VoxelCoord::all(plan.brick.size));
}

}  // namespace

void add_derived_levels(VolumeInfo& info, const MemoryPlan& plan) {
  const std::size_t width = width_of(info.type);
  if (info.levels.back().host_capacity_bricks < kMinHostBricks && info.levels.back().block_edge_bricks == 1)
    return;
  if (plan.slots.slot_bytes(width) > plan.passage.segment_bytes) return;
  const std::array spacing = info.voxel_shape();
  for (LevelInfo level = info.levels.back(); plan.brick.covering(level.box()).count() > 1;) {
    double shortest = INFINITY;
    for (int i = 0; i < kAxes; ++i) {
      if (level.shape[i] > 1) shortest = std::min(shortest, spacing[i] * level.scale[i]);
    }
    for (int i = 0; i < kAxes; ++i) {
      const bool long_enough =
          spacing[i] * level.scale[i] >= 1.5 * shortest && info.levels.size() <= kMaxAnisotropicLevels;
      if (level.shape[i] == 1 || long_enough) continue;
      level.shape[i] = ceil_div(level.shape[i], 2);
      level.scale[i] *= 2;
    }
    level.derived = true;
    level.chunk = level.section = std::nullopt;
    level.chunk_bytes = 0;
    info.levels.push_back(derived_layout(plan, level, width).describe(plan, level));
  }
}

std::vector<SharedLevel> make_pyramid(const VolumeInfo& info, const std::vector<SharedLevel>& stored,
                                      const MemoryPlan& plan, const std::function<LevelId()>& next_id) {
  // Deriving leaves a quarter of the level's share of the blocks to its clients.
  LevelInfo reading = info.levels[stored.size() - 1];
  reading.host_capacity_bricks = reading.host_capacity_bricks / 4 * 3;
  reading.sweep_column = LevelInfo().sweep_column;  // It goes layer by layer.
  const Sweep sweep = Sweep::for_reading(reading, plan.brick, stored.back()->cores());

  std::vector<SharedLevel> levels = stored;
  for (std::size_t i = stored.size(); i < info.levels.size(); ++i) {
    const auto factor = VoxelCoord::per_axis(
        [&](int axis) { return std::llround(info.levels[i].scale[axis] / info.levels[i - 1].scale[axis]); });
    levels.push_back(derive_level(next_id(), levels.back(), factor,
                                  derived_layout(plan, info.levels[i], width_of(info.type)),
                                  plan.max_zero_nodes));
    if (auto& derived = levels.back()->derived) {
      derived->stage = sweep.stage_shape();
      derived->lookahead_bricks = sweep.stage_bricks();
    }
  }
  return levels;
}

}  // namespace brickcache
