// An engine with an atlas of its own, in C++ and in C.
#include "client/brick_feed.h"

#include <map>

#include "client/c/brickcache.h"
#include "tests/support/daemon_test.h"

namespace brickcache::test {
namespace {

class Feed : public BackendDaemonTest {
 protected:
  const TestVolume expected_{VoxelCoord::all(256)};
};

TEST_P(Feed, AnEngineThatFollowsItHasWhatItWantsAndHoldsNoSlots) {
  start({"--quota", "1M"});
  constexpr std::size_t kCells = 40;
  BrickFeed feed(connect().open({file_of(expected_)}), kCells);
  std::map<std::uint32_t, BrickCoord> cells;
  std::size_t gone = 0;
  for (std::int64_t first = 0; first < 6; ++first) {
    const auto wanted = requests_for({BrickCoord::all(first), BrickCoord::all(first + 3)});
    ASSERT_TRUE(eventually([&] {
      const FeedChanges changes = feed.begin_frame(wanted);
      for (const FedBrick& brick : changes.went) {
        EXPECT_EQ(cells.extract(brick.cell).mapped(), brick.at);
        ++gone;
        EXPECT_TRUE(fails_with([&] { feed.data(brick); }, ErrorCode::bad_request, {"did not come"}));
      }
      for (const FedBrick& brick : changes.came) {
        EXPECT_TRUE(brick.cell < kCells && cells.emplace(brick.cell, brick.at).second);
        const Voxels right = expected_.voxels(BrickFormat{32, 1}.extent(brick.at));
        Voxels got(right.size());
        feed.copy_to_host(brick, got);
        EXPECT_TRUE(same_bytes(got, right));
      }
      feed.end_frame();
      return feed.status().complete;
    }));
    for (const BrickRequest& brick : wanted)
      EXPECT_THAT(cells, testing::Contains(testing::Pair(testing::_, brick.at)));
    EXPECT_EQ(feed.status().coarsening, 1);
  }
  EXPECT_GT(gone, kCells);
  EXPECT_TRUE(reaches("/leases", 0));
  EXPECT_TRUE(eventually([&] {
    feed.begin_frame(requests_for({{}, BrickCoord::all(4)}));
    feed.end_frame();
    return feed.status().coarsening > 1;
  }));
  EXPECT_TRUE(fails_with([&] { feed.begin_frame(requests_for({{8, 0, 0}, {9, 1, 1}})); },
                         ErrorCode::bad_request, {"no brick at 8,0,0"}));
}

TEST_P(Feed, InC) {
  start();
  brickcache_client* client = nullptr;
  brickcache_volume* volume = nullptr;
  brickcache_view* feed = nullptr;
  ASSERT_EQ(brickcache_connect(daemon_->socket().c_str(), &client), BRICKCACHE_OK);
  ASSERT_EQ(brickcache_open(client, file_of(expected_).c_str(), nullptr, &volume), BRICKCACHE_OK);
  EXPECT_EQ(brickcache_create_feed(volume, 0, &feed), BRICKCACHE_BAD_REQUEST);
  ASSERT_EQ(brickcache_create_feed(volume, 4, &feed), BRICKCACHE_OK);
  brickcache_frame frame;
  EXPECT_EQ(brickcache_begin_frame(feed, nullptr, &frame), BRICKCACHE_BAD_REQUEST);
  brickcache_changes changes{};
  const auto await = [&](std::array<std::int64_t, 4> wanted) {
    return eventually([&] {
      EXPECT_EQ(brickcache_begin_fed_frame(feed, wanted.data(), 1, &changes), BRICKCACHE_OK);
      return changes.came_count == 1 || brickcache_end_frame(feed, nullptr) != BRICKCACHE_OK;
    });
  };
  ASSERT_TRUE(await({0, 1, 2, 3}));
  EXPECT_THAT(changes.came[0].at, testing::ElementsAre(1, 2, 3));
  const Voxels right = expected_.voxels(BrickFormat{32, 1}.extent({1, 2, 3}));
  Voxels got(right.size());
  const void* voxels = nullptr;
  EXPECT_EQ(brickcache_copy_fed_voxels(feed, 0, got.data(), got.size()), BRICKCACHE_OK);
  EXPECT_TRUE(same_bytes(got, right));
  EXPECT_TRUE(brickcache_get_fed_voxels(feed, 0, &voxels) == BRICKCACHE_OK && voxels != nullptr);
  EXPECT_EQ(brickcache_get_fed_voxels(feed, 1, &voxels), BRICKCACHE_BAD_REQUEST);
  brickcache_end_frame(feed, nullptr);
  const std::array nothing{-9.0F, -8.0F};
  brickcache_set_visible(feed, nothing.data());
  ASSERT_TRUE(await({0, 5, 5, 5}));
  EXPECT_EQ(changes.came[0].kind, BRICKCACHE_BRICK_INVISIBLE);
  brickcache_destroy_view(feed);
  brickcache_close(volume);
  brickcache_disconnect(client);
}

INSTANTIATE_FOR_BACKENDS(Feed);

}  // namespace
}  // namespace brickcache::test
