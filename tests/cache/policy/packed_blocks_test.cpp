// When a packed block crosses the link as it is, and when the host unpacks it.
#include "tests/cache/policy/simulation.h"
#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

/// Twelve blocks have been preloaded into a pool of eight, so the first is packed and has no plain copy.
class PackedBlocks : public testing::Test {
 protected:
  PackedBlocks() {
    ask({{}, {4, 4, 6}}, Target::host, true, kPreloadPriority);
    world_.settle();
  }

  BatchId ask(const BrickBox& bricks, Target target, bool bulk, Priority priority = 0,
              std::size_t volume = 0) {
    BatchOrder order{{}, {}, target, bulk, false, TimePoint::max()};
    bricks.for_each([&](BrickCoord at) { order.wants.push_back({NodeId::of_brick(at), 0, priority}); });
    return world_.submit(client_, volume, std::move(order));
  }

  /// Unpacks on the host, and bricks sent packed. The simulation checks every voxel that is leased.
  std::pair<int, int> paths_taken() {
    world_.settle();
    const CacheCounters counters = world_.scheduler.counters();
    EXPECT_EQ(counters.open_requests + counters.failed, 0U);
    EXPECT_EQ(counters.host.misses, 96U) << "nothing was read again";
    return {static_cast<int>(counters.packed.unpacks), static_cast<int>(counters.uploads.packed_bricks)};
  }

  static constexpr BrickBox kFirst{{}, {2, 2, 2}};

  Simulation world_{with_device_unpacking(tiny_plan(1, 24, 10, 64))};
  std::size_t volume_ = world_.add_volume({{16, 16, 24}, VoxelType::uint64}, VoxelCoord::all(4));
  ClientId client_ = world_.scheduler.add_client();
};

TEST_F(PackedBlocks, ABulkRequestSendsTheBlockAsItIs) {
  ask(kFirst, Target::lease, true);
  EXPECT_EQ(paths_taken(), std::pair(0, 8));
}

TEST_F(PackedBlocks, TheHostUnpacksWhileAClientDraws) {
  world_.scheduler.set_interactive(world_.scheduler.add_client(), true);
  ask(kFirst, Target::lease, true);
  EXPECT_EQ(paths_taken(), std::pair(1, 0));
}

TEST_F(PackedBlocks, TheHostUnpacksForARequestThatIsNotBulk) {
  ask(kFirst, Target::lease, false);
  EXPECT_EQ(paths_taken(), std::pair(1, 0));
}

TEST_F(PackedBlocks, TheHostUnpacksForAFewBricks) {
  ask({{}, {1, 2, 2}}, Target::lease, true);
  EXPECT_EQ(paths_taken(), std::pair(1, 0));
}

TEST_F(PackedBlocks, APreloadToTheHostLeavesThemPacked) {
  ask({{}, {4, 4, 6}}, Target::host, true, kPreloadPriority);
  EXPECT_EQ(paths_taken(), std::pair(0, 0));
}

TEST_F(PackedBlocks, DerivingGetsThePlainBlockOfBricksThatAreBeingSent) {
  ask(kFirst, Target::gpu, true);
  ASSERT_EQ(world_.uploads.size(), 1U);
  const BatchId coarse =
      ask({{}, {1, 1, 1}}, Target::lease, false, 0, world_.add_coarser(volume_, VoxelCoord::all(2)));
  while (!world_.derives.empty()) world_.finish_derive(0);
  world_.settle();
  EXPECT_EQ(world_.batches.at(coarse).answers.at(0).error, nullptr);
  EXPECT_EQ(world_.scheduler.counters().uploads.packed_bricks, 8U);
}

/// A pool of 32 blocks, and volumes of 8-byte voxels that are so many blocks long.
class Stocking : public testing::Test {
 protected:
  static MemoryPlan plan() {
    MemoryPlan plan = tiny_plan(1, 8, 32, 64);
    plan.packed_record_bytes = 100 << 10;
    return plan;
  }

  std::size_t add_volume(std::int64_t blocks) {
    return world_.add_volume({{8, 8, 8 * blocks}, VoxelType::uint64}, VoxelCoord::all(4));
  }

  /// Each client asks for all of a volume.
  BatchId ask(std::size_t volume, Target target, Priority priority) {
    BatchOrder order{{}, {}, target, priority == kPreloadPriority, false, TimePoint::max()};
    world_.volumes[volume].level->cores().for_each(
        [&](BrickCoord at) { order.wants.push_back({NodeId::of_brick(at), 0, priority}); });
    return world_.submit(world_.scheduler.add_client(), volume, std::move(order));
  }

  CacheCounters counters() const { return world_.scheduler.counters(); }

  Simulation world_{plan()};
};

TEST_F(Stocking, APreloadNeitherPacksNorEvictsTheBlocksOfAnActiveClient) {
  const std::size_t used = add_volume(4);
  ask(add_volume(1), Target::lease, kDefaultPriority);
  ask(used, Target::host, kDefaultPriority);
  world_.settle();
  ask(add_volume(128), Target::host, kPreloadPriority);
  world_.settle();
  ASSERT_GT(counters().host.evictions, 0U);
  EXPECT_TRUE(world_.batches.at(ask(used, Target::host, kDefaultPriority)).done())
      << "with no read or unpacking";
}

TEST_F(Stocking, APreloadThatWaitsForAHungFileHoldsUpNoOther) {
  ask(add_volume(40), Target::gpu, kPreloadPriority);
  world_.settle();
  ask(add_volume(64), Target::host, kPreloadPriority);
  const std::size_t hung = world_.reads.size();
  const BatchId other = ask(add_volume(1), Target::host, kPreloadPriority);
  while (world_.reads.size() > hung) world_.finish_read(hung);
  EXPECT_TRUE(world_.batches.at(other).done());
}

TEST_F(Stocking, BlocksThatPackToNothingAreLimitedByTheirRecords) {
  ask(add_volume(200), Target::host, kPreloadPriority);
  while (counters().open_requests > 0) {
    ASSERT_FALSE(world_.packs.empty() && world_.reads.empty());
    world_.packs.empty() ? world_.finish_read(0) : world_.finish_packing(0, 1);
  }
  EXPECT_GT(counters().packed.blocks, 50U);
  EXPECT_LT(counters().packed.blocks * 8 * sizeof(BlockContents::Brick), world_.plan.packed_record_bytes / 2);
  EXPECT_GT(counters().host.evictions, 0U);
}

}  // namespace
}  // namespace brickcache::test
