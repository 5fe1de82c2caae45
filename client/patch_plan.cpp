#include "client/patch_plan.h"

#include <array>
#include <cstdlib>
#include <memory_resource>
#include <unordered_map>
#include <utility>

#include "proto/octree.h"
#include "proto/sweep.h"

namespace brickcache {
namespace {

constexpr std::int64_t kSweptBricks = 512;
constexpr std::size_t kRoundBricks = 16384;
constexpr std::size_t kRoundPieces = 65536;

/// Along one axis, the voxels of a patch that lie in one brick.
struct Run {
  std::int64_t brick;
  std::int64_t from;
  std::int64_t count;
  std::int64_t index;  ///< In the patch, of the voxel at `from`.
};

class PatchPlanner {
 public:
  PatchPlanner(const Patches& patches, const LevelInfo& level, BrickFormat brick,
               const std::function<void(const PatchRound&)>& carry_out)
      : patches_(patches),
        level_(level),
        brick_(brick),
        inside_(brick.covering(level.box())),
        carry_out_(carry_out) {}

  void add_patch(std::int64_t index) {
    first_voxel_ = index * patches_.shape.product();
    for (int axis = 0; axis < kAxes; ++axis) find_runs(axis, patches_.corners[index][axis]);
    const BrickBox reach{BrickCoord::per_axis([&](int i) { return runs_[i].front().brick; }),
                         BrickCoord::per_axis([&](int i) { return runs_[i].back().brick + 1; })};
    const BrickBox wanted = reach & inside_;
    if (wanted != reach) {
      runs_in(reach).for_each([&](RunCoord at) {
        if (!inside_.contains(brick_of(at))) round_.padding.push_back(piece_of(at));
        if (round_.padding.size() >= kRoundPieces) finish_round();
      });
    }
    const std::int64_t bricks = runs_in(wanted).count();
    // Under steps of many bricks, most stages of a sweep would be empty.
    if (bricks < kSweptBricks || wanted.count() / kSweptBricks > bricks) return add_bricks(wanted);
    Sweep::for_reading(level_, brick_, wanted).for_each([&](const BrickBox& stage) {
      round_.bulk = true;
      add_bricks(stage);
      finish_round();
    });
  }

  void finish_round() {
    if (!round_.pieces.empty() || !round_.padding.empty()) carry_out_(round_);
    round_ = {};
    places_.clear();
  }

 private:
  using RunCoord = Coord<Run>;

  void find_runs(int axis, std::int64_t corner) {
    const std::int64_t length = patches_.shape[axis];
    const bool down = patches_.step[axis] < 0;
    const std::int64_t step = std::abs(patches_.step[axis]);
    const std::int64_t lowest = down ? corner - (length - 1) * step : corner;
    runs_[axis].clear();
    for (std::int64_t done = 0; done < length; done += runs_[axis].back().count) {
      const std::int64_t brick = floor_div(lowest + done * step, brick_.size);
      const std::int64_t within = lowest + done * step - brick * brick_.size;
      runs_[axis].push_back({brick, within + brick_.ghost,
                             std::min(length - done, ceil_div(brick_.size - within, step)),
                             down ? length - 1 - done : done});
    }
  }

  Box<Run> runs_in(const BrickBox& bricks) const {
    const auto first_from = [&](BrickCoord at) {
      return RunCoord::per_axis([&](int i) -> std::int64_t {
        return std::ranges::lower_bound(runs_[i], at[i], {}, &Run::brick) - runs_[i].begin();
      });
    };
    return {first_from(bricks.lo), first_from(bricks.hi)};
  }

  BrickCoord brick_of(RunCoord at) const {
    return BrickCoord::per_axis([&](int i) { return runs_[i][at[i]].brick; });
  }

  PatchPiece piece_of(RunCoord at) const {
    const Run& z = runs_[0][at.z];
    const Run& y = runs_[1][at.y];
    const Run& x = runs_[2][at.x];
    return {{z.from, y.from, x.from},
            {z.count, y.count, x.count},
            first_voxel_ + (z.index * patches_.shape.y + y.index) * patches_.shape.x + x.index,
            kZeroSlotOffset};
  }

  void add_bricks(const BrickBox& bricks) {
    runs_in(bricks).for_each([&](RunCoord at) {
      const BrickCoord brick = brick_of(at);
      const auto [place, fresh] = places_.try_emplace(NodeId::of_brick(brick).bits(), round_.bricks.size());
      if (fresh) {
        round_.bricks.push_back({brick, patches_.level});
        round_.first_pieces.push_back(PatchRound::kNone);
      }
      const auto index = static_cast<std::uint32_t>(round_.pieces.size());
      round_.pieces.push_back({piece_of(at), std::exchange(round_.first_pieces[place->second], index)});
      if (round_.pieces.size() >= kRoundPieces || (!round_.bulk && round_.bricks.size() >= kRoundBricks))
        finish_round();
    });
  }

  const Patches& patches_;
  const LevelInfo& level_;
  BrickFormat brick_;
  BrickBox inside_;
  const std::function<void(const PatchRound&)>& carry_out_;
  std::array<std::vector<Run>, kAxes> runs_;  // By rising brick.
  std::int64_t first_voxel_ = 0;
  PatchRound round_;
  std::pmr::unsynchronized_pool_resource nodes_;
  std::pmr::unordered_map<std::uint64_t, std::size_t> places_{&nodes_};
};

static_assert(kRoundPieces <= kMaxBatchBricks, "a round is one batch");

}  // namespace

PieceLayout layout_of(const Patches& patches, BrickFormat brick, std::size_t width) {
  const VoxelCoord dense{patches.shape.y * patches.shape.x, patches.shape.x, 1};
  // A step beyond the brick is never taken within a piece.
  return {VoxelCoord::per_axis([&](int i) { return std::min(std::abs(patches.step[i]), brick.edge()); }),
          VoxelCoord::per_axis([&](int i) { return patches.step[i] < 0 ? -dense[i] : dense[i]; }), width,
          brick.edge()};
}

void plan_patches(const Patches& patches, const LevelInfo& level, BrickFormat brick,
                  const std::function<void(const PatchRound&)>& carry_out) {
  if (patches.shape.product() == 0) return;
  PatchPlanner planner(patches, level, brick, carry_out);
  for (std::int64_t index = 0; index < std::ssize(patches.corners); ++index) planner.add_patch(index);
  planner.finish_round();
}

}  // namespace brickcache
