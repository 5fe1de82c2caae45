// How a view asks for bricks and gives them back. On the host back end, the test itself is the kernel.
#include "client/view.h"

#include <csignal>

#include "client/paging/page_table.h"
#include "tests/support/daemon_test.h"
#include "tests/support/test_voxels.h"

namespace brickcache::test {
namespace {

using namespace std::chrono_literals;

/// 512 bricks at level 0, of which the quota holds about 100.
class ViewTest : public DaemonTest {
 protected:
  void SetUp() override {
    start();
    client_ = std::make_unique<Client>(connect());
    volume_ = std::make_unique<Volume>(client_->open({file_of({VoxelCoord::all(256)})}));
  }

  /// Looks at the middle of each of these bricks of level 0. Returns the coarsest level that it got.
  static int frame(View& view, const BrickBox& bricks, float footprint = 1) {
    const DeviceView device = view.begin_frame();
    int coarsest = 0;
    bricks.for_each([&](BrickCoord at) {
      const VoxelCoord voxel = BrickFormat{32, 0}.core(at).lo + VoxelCoord::all(16);
      const Float3 position{static_cast<float>(voxel.x), static_cast<float>(voxel.y),
                            static_cast<float>(voxel.z)};
      const auto brick = device.find<std::uint16_t>(position, device.level_for(footprint));
      if (brick.level() == 0 && !brick.empty()) {
        EXPECT_EQ(brick.nearest(position + Float3{0.5F, 0.5F, 0.5F}),
                  static_cast<std::uint16_t>(test_voxel(1, voxel.z, voxel.y, voxel.x)));
      }
      coarsest =
          std::max(coarsest, brick.level() == ViewBrick<std::uint16_t>::kPreview ? kNoLevel : brick.level());
    });
    view.end_frame();
    return coarsest;
  }

  static void settle(View& view, const BrickBox& bricks, float footprint = 1) {
    int calm = 0;
    ASSERT_TRUE(eventually([&] {
      view.wait_for_bricks(1s);
      frame(view, bricks, footprint);
      calm = view.status().complete ? calm + 1 : 0;
      return calm == 20;
    }));
  }

  static constexpr int kNoLevel = 99;
  static constexpr BrickBox kFew{{}, {2, 2, 2}};
  static constexpr BrickBox kOtherFew{{6, 6, 6}, {8, 8, 8}};
  static constexpr BrickBox kEverything{{}, {8, 8, 8}};

  std::unique_ptr<Client> client_;
  std::unique_ptr<Volume> volume_;
};

TEST_F(ViewTest, ItFallsBackToThePreviewThenToACoarseLevelThenIsComplete) {
  View view(*volume_);
  ASSERT_TRUE(eventually([&] {
    const bool has_preview = view.begin_frame().preview != nullptr;
    view.end_frame();
    return has_preview;
  }));
  const auto speck = view.begin_frame().find<std::uint16_t>({1, 1, 1}, 3);
  EXPECT_EQ(speck.level(), ViewBrick<std::uint16_t>::kPreview);
  EXPECT_EQ(speck.nearest({1, 1, 1}), static_cast<std::uint16_t>(test_voxel(1, 2, 2, 2)));
  EXPECT_EQ(speck.range(), ValueRange::all());
  view.end_frame();
  EXPECT_FALSE(view.status().complete);

  settle(view, kFew, 4);
  EXPECT_EQ(frame(view, kFew), 2);
  EXPECT_EQ(view.status().missing_bricks, 9U) << "eight of level 0, and one of level 1";
  settle(view, kFew);
  EXPECT_EQ(frame(view, kFew), 0);
}

TEST_F(ViewTest, AFrameNeverWaitsEvenForAStoppedDaemon) {
  View view(*volume_);
  settle(view, kFew);
  daemon_->process().signal(SIGSTOP);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(frame(view, kFew), 0);
  EXPECT_GT(frame(view, kOtherFew), 0);
  EXPECT_FALSE(view.status().complete);
  daemon_->process().signal(SIGCONT);
  settle(view, kOtherFew);
}

TEST_F(ViewTest, BricksThatGoUnusedAreGivenBack) {
  {
    View view(*volume_);
    settle(view, {{}, {4, 4, 4}});
    EXPECT_EQ(figure("/interactive_clients"), 1U);
    EXPECT_GE(figure("/leases"), 64U);
    for (int i = 0; i < 70; ++i) frame(view, kFew);
    EXPECT_TRUE(eventually([&] { return figure("/leases") <= 9; })) << "eight, and perhaps the coarsest";
  }
  EXPECT_TRUE(reaches("/leases", 0));
  EXPECT_TRUE(reaches("/interactive_clients", 0));
}

TEST_F(ViewTest, WhatIsNoLongerWantedIsCancelled) {
  View view(*volume_);
  // The daemon gets the batch and the cancel together, before it has read anything.
  daemon_->process().signal(SIGSTOP);
  frame(view, kOtherFew);
  frame(view, {{7, 7, 7}, {8, 8, 8}});
  view.status();
  daemon_->process().signal(SIGCONT);
  EXPECT_TRUE(reaches("/requests/cancelled", 7));
}

TEST_F(ViewTest, ThreeClientsThatEachWantHalfThePoolAllSettle) {
  const BrickBox most{{}, {4, 4, 5}};
  std::vector<View> views;
  views.reserve(3);
  for (int i = 0; i < 3; ++i) views.emplace_back(connect().open({file_of({VoxelCoord::all(256)})}));
  EXPECT_TRUE(eventually([&] {
    for (View& view : views) frame(view, most);
    return std::ranges::all_of(views, [](View& view) { return view.status().complete; });
  }));
}

TEST_F(ViewTest, ItMakesDoWithWhatTheClientsOtherLeasesLeave) {
  const auto all = requests_for(kEverything);
  const auto others = volume_->acquire(std::span(all).last(volume_->info().levels[0].quota_bricks - 30));
  View view(*volume_);
  settle(view, {{}, {4, 4, 4}});
  EXPECT_GT(view.status().coarsening, 1);
}

TEST_F(ViewTest, OneThatCanGoNoCoarserSaysSo) {
  View view(*volume_);
  // A kernel that ignores `level_for`.
  EXPECT_TRUE(eventually([&] {
    return (frame(view, kEverything, 0), is_error(view.status().error.get(), ErrorCode::over_limit));
  }));
}

TEST_F(ViewTest, TooLargeAViewSettlesCoarserWithoutThrashingAndRefinesWhenItCan) {
  View view(*volume_);
  settle(view, kEverything);
  const std::uint64_t requests = figure("/gpu/hits") + figure("/gpu/misses");
  for (int i = 0; i < 200; ++i) ASSERT_EQ(frame(view, kEverything), 1);
  EXPECT_EQ(view.status().coarsening, 2);
  EXPECT_EQ(figure("/gpu/hits") + figure("/gpu/misses"), requests);
  settle(view, kFew);
  EXPECT_EQ(view.status().coarsening, 1);
}

TEST_F(ViewTest, AClientsViewsShareItsQuota) {
  const BrickBox most{{}, {4, 4, 4}};
  View first(*volume_);
  settle(first, most);
  ASSERT_EQ(first.status().coarsening, 1);
  {
    View second(client_->open({file_of({VoxelCoord::all(256)})}));
    settle(first, most);
    settle(second, most);
    EXPECT_GT(first.status().coarsening, 1);
    EXPECT_LE(figure("/leases"), volume_->info().levels[0].quota_bricks);
  }
  settle(first, most);
  EXPECT_EQ(first.status().coarsening, 1);
}

TEST_F(ViewTest, ABrickSkippedUnderOneRangeComesUnderAnother) {
  View view(*volume_);
  view.set_visible({{-10, -1}});
  settle(view, kFew);
  EXPECT_EQ(figure("/gpu/bricks"), 0U);
  view.set_visible({{-10, 100}});
  settle(view, kFew);
  EXPECT_GE(view.status().leased_bricks, 8U);
}

TEST_F(ViewTest, EmptySpaceIsCrossedByTheOctree) {
  View view(*volume_);
  view.set_visible({{-10, -1}});
  settle(view, kEverything, 100);
  for (const int level : {0, 1}) {
    const auto brick = view.begin_frame().find<std::uint16_t>({1, 1, 1}, level);
    view.end_frame();
    EXPECT_TRUE(brick.empty() && brick.level() == level && view.status().complete);
    EXPECT_EQ(brick.exit({1, 1, 1}, {1, 1, 1}), INFINITY);
  }
}

TEST_F(ViewTest, ALevelThatIsNotThereIsTakenAsTheNearest) {
  View view(*volume_);
  for (const auto& [asked, got] : {std::pair(-1, 0), {77, 3}}) {
    EXPECT_TRUE(eventually([&, wanted = asked, level = got] {
      const auto brick = view.begin_frame().find<std::uint16_t>({1, 1, 1}, wanted);
      view.end_frame();
      return brick.level() == level && !brick.empty();
    }));
  }
}

TEST_F(ViewTest, APrefetchMakesBricksResidentWithoutLeasingThem) {
  View view(*volume_);
  view.prefetch(requests_for(kOtherFew));
  EXPECT_TRUE(reaches("/gpu/bricks", 8));
  EXPECT_EQ(figure("/leases"), 0U);
}

TEST_F(ViewTest, DamageAndALostDaemonShowInTheStatus) {
  write_damaged_volume(folder_ / "damaged.h5");
  View view(client_->open({folder_ / "damaged.h5"}));
  const auto fails = [&](const BrickBox& bricks, ErrorCode code) {
    return eventually([&] { return (frame(view, bricks), is_error(view.status().error.get(), code)); });
  };
  EXPECT_TRUE(fails({{0, 0, 8}, {1, 1, 9}}, ErrorCode::unreadable));
  EXPECT_FALSE(view.status().complete);
  frame(view, {{}, {1, 1, 2}});
  EXPECT_FALSE(view.status().error) << "the coarsest brick fails too, but is not wanted";
  settle(view, {{}, {1, 1, 2}});
  daemon_->process().signal(SIGKILL);
  EXPECT_TRUE(fails({{0, 0, 14}, {1, 1, 15}}, ErrorCode::disconnected));
}

/// A GPU that takes the table, but cannot fill a cell.
class FailingTable final : public PageTable {
 public:
  explicit FailingTable(const Volume& volume) : PageTable(volume, {20}) {}
  using PageTable::begin_frame;
  using PageTable::end_frame;

 private:
  void write(std::size_t /*turn*/, std::size_t /*offset*/, std::span<const std::byte> /*bytes*/) override {}
  void clear_record() override {}
  void fill(std::size_t /*turn*/, std::span<const Placed> /*bricks*/) override {
    throw Error(ErrorCode::device, "out of memory");
  }
  void give_back(std::vector<Lease>& /*leases*/) override {}
  void save_record(std::size_t /*turn*/) override {}
  const std::byte* saved_record(std::size_t /*turn*/) override { return nullptr; }
};

TEST_F(ViewTest, OneWhoseUpdateFailedHalfwayDrawsNoMore) {
  FailingTable table(*volume_);
  for (int frame = 0; frame < 2; ++frame) {
    EXPECT_TRUE(fails_with([&] { table.begin_frame(); }, ErrorCode::device, {"out of memory"}));
    EXPECT_TRUE(fails_with([&] { table.end_frame(); }, ErrorCode::device, {"out of memory"}));
  }
  EXPECT_TRUE(fails_with([&] { table.status(); }, ErrorCode::device, {"out of memory"}));
}

TEST_F(ViewTest, ItNeedsAGhostLayer) {
  start({"--ghost", "0"});
  EXPECT_TRUE(
      fails_with([&] { View(connect().open(volume_->info().spec)); }, ErrorCode::unsupported, {"--ghost"}));
}

}  // namespace
}  // namespace brickcache::test
