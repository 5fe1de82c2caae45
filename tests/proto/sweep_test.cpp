#include "proto/sweep.h"

#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

LevelInfo level_with(VoxelCoord chunk, std::uint64_t host_capacity_bricks) {
  return {.shape = VoxelCoord::all(2048),
          .chunk = chunk,
          .block_edge_bricks = 4,
          .host_capacity_bricks = host_capacity_bricks};
}

std::vector<BrickBox> stages_of(const Sweep& sweep) {
  std::vector<BrickBox> stages;
  sweep.for_each([&](const BrickBox& stage) { stages.push_back(stage); });
  return stages;
}

TEST(Sweep, StagesCoverEachBrickOnceAndSplitNoBlock) {
  const BrickBox bricks{{1, 2, 3}, {14, 31, 22}};
  for (const std::uint64_t limit : {0, 200, 1000, 100'000}) {
    std::vector<int> visits(static_cast<std::size_t>(bricks.count()));
    for (const BrickBox& stage : stages_of(Sweep(level_with({}, 0), bricks, limit))) {
      EXPECT_LE(stage.count(), std::max<std::uint64_t>(limit, 64));
      for (int i = 0; i < kAxes; ++i) EXPECT_TRUE(stage.lo[i] % 4 == 0 || stage.lo[i] == bricks.lo[i]);
      stage.for_each([&](BrickCoord at) { ++visits.at(bricks.index_of(at)); });
    }
    EXPECT_EQ(std::ranges::count(visits, 1), bricks.count());
  }
}

TEST(Sweep, EachColumnIsFinishedBeforeTheNext) {
  LevelInfo level = level_with(VoxelCoord::all(64), 1000);
  level.sweep_column = {32, 12, 16};
  const BrickBox bricks{{1, 2, 5}, {30, 31, 32}};
  const Grid<BrickUnit, BrickUnit> columns{level.sweep_column, {0, 0, 4}};
  std::vector<int> visits(static_cast<std::size_t>(bricks.count()));
  std::vector<std::size_t> order;
  for (const BrickBox& stage : stages_of(Sweep::for_reading(level, {}, bricks))) {
    ASSERT_EQ(columns.cells_touching(stage).count(), 1);
    order.push_back(columns.cells_touching(bricks).index_of(columns.cells_touching(stage).lo));
    stage.for_each([&](BrickCoord at) { ++visits.at(bricks.index_of(at)); });
  }
  EXPECT_TRUE(std::ranges::is_sorted(order));
  EXPECT_EQ(std::ranges::count(visits, 1), bricks.count());
}

TEST(Sweep, SlicesAreTakenAsManyBlocksAtOnceAsThePoolHolds) {
  const BrickBox all{{}, BrickCoord::all(32)};
  EXPECT_EQ(stages_of(Sweep::for_reading(level_with({1, 2048, 2048}, 5000), {}, all))[0].hi,
            (BrickCoord{4, 32, 32}));
  EXPECT_EQ(stages_of(Sweep::for_reading(level_with({1, 2048, 2048}, 2400), {}, all))[0].hi,
            (BrickCoord{4, 16, 32}));
  EXPECT_EQ(stages_of(Sweep::for_reading(level_with({2048, 8, 8}, 600), {}, all))[0].hi,
            (BrickCoord{32, 4, 4}));
}

}  // namespace
}  // namespace brickcache::test
