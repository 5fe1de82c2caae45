#include "tests/cache/policy/simulation.h"
#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

using namespace std::chrono_literals;

/// One volume of 8 x 8 x 8 bricks of uint16, in blocks of 8 bricks. The pool has 33 slots; the quota is 16.
class SchedulerTest : public testing::Test {
 protected:
  BatchId ask(ClientId client, const BrickBox& bricks, BatchOrder order = {}, Priority priority = 0) {
    bricks.for_each([&](BrickCoord at) { order.wants.push_back({NodeId::of_brick(at), 0, priority}); });
    order.deadline = world_.now + 1s;
    return world_.submit(client, volume_, std::move(order));
  }

  BatchId load(ClientId client, const BrickBox& bricks, const BatchOrder& order = {}) {
    const BatchId id = ask(client, bricks, order);
    world_.settle();
    return id;
  }

  static BatchOrder order(Target target, bool bulk = false, bool all_or_nothing = false) {
    return {{}, {}, target, bulk, all_or_nothing, {}};
  }
  static BatchOrder whole() { return order(Target::lease, false, true); }

  void release_all_of(ClientId client) {
    for (const auto& [id, held] : std::map(world_.leases)) {
      if (held.client == client) world_.release(id);
    }
  }

  const std::map<std::uint32_t, Answer>& answers(BatchId id) const { return world_.batches.at(id).answers; }
  const Error* first_error(BatchId id) const { return answers(id).at(0).error.get(); }
  CacheCounters counters() const { return world_.scheduler.counters(); }

  static constexpr BrickBox kOne{{}, {1, 1, 1}};
  static constexpr BrickBox kBlock{{}, {2, 2, 2}};
  static constexpr BrickBox kQuotaA{{0, 0, 0}, {2, 2, 4}};
  static constexpr BrickBox kQuotaB{{0, 2, 0}, {2, 4, 4}};
  static constexpr BrickBox kQuotaC{{0, 4, 0}, {2, 6, 4}};
  static constexpr BrickBox kAll{{}, {8, 8, 8}};

  Simulation world_{tiny_plan(1, 8, 8, 64)};
  std::size_t volume_ = world_.add_volume({VoxelCoord::all(32)}, VoxelCoord::all(4));
  ClientId a_ = world_.scheduler.add_client();
  ClientId b_ = world_.scheduler.add_client();
  ClientId c_ = world_.scheduler.add_client();
};

TEST_F(SchedulerTest, RequestsForOneBrickShareOneLoadAndOneSlot) {
  const BatchId first = ask(a_, kOne);
  const BatchId second = load(b_, kOne);
  EXPECT_EQ(answers(first).at(0).offset, answers(second).at(0).offset);
  EXPECT_EQ(counters().uploads.direct_bricks, 1U);
  EXPECT_EQ(answers(ask(c_, kOne)).size(), 1U) << "a resident brick is leased at once";
}

TEST_F(SchedulerTest, AColdBrickWaitsOnlyForTheTilesThatItTouches) {
  load(a_, {{3, 3, 3}, {4, 4, 4}});
  EXPECT_EQ(counters().tiles.misses, 27U);
}

TEST_F(SchedulerTest, ASweepDecodesEachTileOnceAndKeepsNone) {
  volume_ = world_.add_volume({VoxelCoord::all(16)}, VoxelCoord::all(4));
  kBlock.for_each([&](BrickCoord block) {
    load(a_, {block + block, block + block + kBlock.hi}, order(Target::host, true));
  });
  EXPECT_EQ(counters().tiles.misses, 64U);
  EXPECT_EQ(counters().tiles.used_bytes, 0U);
}

TEST_F(SchedulerTest, ZeroBricksCostNoCopyNoSlotAndNoSecondRead) {
  load(a_, kAll, order(Target::gpu));
  const CacheCounters before = counters();
  volume_ = world_.add_volume({VoxelCoord::all(32), VoxelType::uint16, 1, {{}, VoxelCoord::all(32)}},
                              VoxelCoord::all(8));
  EXPECT_EQ(answers(load(a_, kAll)).size(), 512U);
  EXPECT_EQ(counters().zero_bricks, 512U);
  EXPECT_EQ(counters().gpu.evictions, before.gpu.evictions);
  EXPECT_EQ(counters().uploads.bytes, before.uploads.bytes);
  load(a_, kBlock);
  EXPECT_EQ(answers(ask(a_, kBlock)).size(), 8U);
}

TEST_F(SchedulerTest, OnlyABulkRequestForMostOfABlockGoesUpWhole) {
  load(a_, kBlock, order(Target::gpu));
  load(a_, {{2, 0, 0}, {3, 2, 2}}, order(Target::gpu, true));
  EXPECT_EQ(counters().uploads.whole_block_bricks, 0U);
  load(a_, {{4, 0, 0}, {8, 8, 8}}, order(Target::gpu, true));
  EXPECT_EQ(counters().uploads.whole_block_bricks, 256U);
}

TEST_F(SchedulerTest, NothingGoesUpWholeWhileAClientDraws) {
  world_.scheduler.set_interactive(b_, true);
  load(a_, kQuotaA, order(Target::gpu, true));
  EXPECT_EQ(counters().uploads.whole_block_bricks, 0U);
  world_.disconnect(b_);
  load(a_, kQuotaB, order(Target::gpu, true));
  EXPECT_EQ(counters().uploads.whole_block_bricks, 16U);
}

TEST_F(SchedulerTest, AnUrgentBrickOvertakesAPreload) {
  const BatchId preload = ask(a_, kAll, order(Target::gpu, true), kPreloadPriority);
  const BatchId urgent = ask(b_, {{7, 7, 7}, {8, 8, 8}});
  while (answers(urgent).empty()) {
    if (world_.uploads.empty()) {
      world_.finish_read(0);
    } else {
      world_.finish_upload(0);
    }
  }
  EXPECT_LT(answers(preload).size(), 128U) << "in order of arrival, it would be the last of 512";
}

TEST_F(SchedulerTest, ASweepSparesTheWorkingSetOfAnActiveClientInBothTiers) {
  const std::size_t drawn = volume_;
  // Its block is whole, but only one brick of it has been in a slot.
  load(a_, kBlock, order(Target::host));
  load(a_, kOne);
  load(a_, {{0, 2, 0}, {2, 4, 2}});
  release_all_of(a_);
  for (const VoxelType type : {VoxelType::uint16, VoxelType::uint32}) {
    volume_ = world_.add_volume({VoxelCoord::all(32), type}, VoxelCoord::all(4));
    // A block at a time: what a sweep holds at once must come from somewhere.
    BrickBox{{}, {4, 4, 4}}.for_each(
        [&](BrickCoord at) { load(b_, {at + at, at + at + kBlock.hi}, order(Target::gpu, true)); });
  }
  const CacheCounters before = counters();
  EXPECT_GT(before.gpu.evictions, 900U);
  EXPECT_GT(before.host.evictions, 50U);
  volume_ = drawn;
  load(a_, {{0, 2, 0}, {2, 4, 2}});
  load(a_, kBlock);
  EXPECT_EQ(counters().gpu.hits - before.gpu.hits, 9U);
  EXPECT_EQ(counters().host.misses, before.host.misses);
}

TEST_F(SchedulerTest, ASweepTakesThePlaceOfWhatNobodyUsesAnyMore) {
  for (const bool left : {true, false}) {
    const ClientId earlier = world_.scheduler.add_client();
    volume_ = world_.add_volume({VoxelCoord::all(32)}, VoxelCoord::all(4));
    for (const BrickBox& bricks : {kQuotaA, kQuotaB}) {
      load(earlier, bricks);
      release_all_of(earlier);
    }
    left ? world_.disconnect(earlier) : world_.wait(61s);
    volume_ = world_.add_volume({VoxelCoord::all(32)}, VoxelCoord::all(4));
    const auto preload = [&] {
      for (const BrickBox& bricks : {kQuotaA, kQuotaB}) load(b_, bricks, order(Target::gpu, true));
    };
    preload();
    const std::uint64_t misses = counters().gpu.misses;
    preload();
    EXPECT_EQ(counters().gpu.misses, misses);
  }
}

TEST_F(SchedulerTest, ABatchLargerThanTheQuotaGoesOnAsLeasesAreReleased) {
  const BatchId id = load(a_, kAll);
  EXPECT_EQ(answers(id).size(), 16U);
  for (; !world_.leases.empty(); world_.settle()) release_all_of(a_);
  EXPECT_EQ(answers(id).size(), 512U);
  EXPECT_EQ(counters().failed + counters().timed_out, 0U);
}

TEST_F(SchedulerTest, AStreamDoesNotTakeTheQuotaThatAMoreUrgentBatchWaitsFor) {
  load(a_, kAll);
  const BatchId urgent = ask(a_, {{6, 6, 6}, {8, 8, 8}}, whole(), 1);
  for (int i = 0; i < 8; ++i, world_.settle()) world_.release(world_.leases.begin()->first);
  EXPECT_EQ(answers(urgent).size(), 8U);
}

TEST_F(SchedulerTest, AnImpossibleBatchFailsAtOnce) {
  EXPECT_TRUE(is_error(first_error(ask(a_, {{}, {3, 2, 3}}, whole())), ErrorCode::over_limit,
                       {"18 bricks", "quota"}));
  EXPECT_TRUE(world_.reads.empty());
}

TEST_F(SchedulerTest, ThreeBatchesThatCannotAllFitAreEachGrantedInTurn) {
  const BatchId first = ask(a_, kQuotaA, whole());
  const BatchId second = ask(b_, kQuotaB, whole());
  const BatchId third = ask(c_, kQuotaC, whole());
  // The youngest's reads finish first, so all three gather slots at once.
  while (!world_.reads.empty()) world_.finish_read(world_.reads.size() - 1);
  world_.settle();
  EXPECT_EQ(world_.leases.size(), 32U);
  release_all_of(world_.leases.begin()->second.client);
  world_.settle();
  for (const BatchId id : {first, second, third}) EXPECT_EQ(first_error(id), nullptr);
}

TEST_F(SchedulerTest, ATimeoutSaysWhatTheBatchWaitedFor) {
  load(a_, kQuotaA);
  load(b_, kQuotaB);
  const BatchId for_quota = load(a_, kQuotaC);
  const BatchId for_slots = load(c_, kQuotaC, whole());
  const BatchId for_reading = ask(c_, {{7, 7, 7}, {8, 8, 8}}, order(Target::host));
  world_.wait(999ms);
  EXPECT_EQ(counters().timed_out, 0U);
  world_.wait(1ms);
  EXPECT_TRUE(is_error(first_error(for_quota), ErrorCode::timed_out, {"quota"}));
  EXPECT_TRUE(is_error(first_error(for_slots), ErrorCode::timed_out, {"leased"}));
  EXPECT_TRUE(is_error(first_error(for_reading), ErrorCode::timed_out, {"being loaded"}));
}

TEST_F(SchedulerTest, ACancelStopsTheReadingThatHasNotStarted) {
  world_.cancel(ask(a_, kAll, order(Target::host, true)));
  const std::uint64_t started = counters().tiles.misses;
  world_.settle();
  EXPECT_EQ(counters().tiles.misses, started);
  EXPECT_LT(started, 128U);
}

TEST_F(SchedulerTest, ACopyInFlightOutlivesItsCancelledRequest) {
  const BatchId id = ask(a_, kOne);
  while (world_.uploads.empty()) world_.finish_read(0);
  world_.cancel(id);
  EXPECT_TRUE(is_error(first_error(id), ErrorCode::cancelled));
  const BatchId again = ask(b_, kOne);
  EXPECT_TRUE(answers(again).empty()) << "the slot is still being written";
  world_.finish_upload(0);
  EXPECT_EQ(first_error(again), nullptr);
}

TEST_F(SchedulerTest, ALeaseCanBeReleasedOnlyByItsOwnerAndOnlyOnce) {
  const auto old_lease = static_cast<std::uint64_t>(answers(load(a_, kOne)).at(0).lease);
  EXPECT_EQ(world_.scheduler.release(b_, {&old_lease, 1}), 1U);
  release_all_of(a_);
  load(a_, kOne);
  EXPECT_EQ(world_.scheduler.release(a_, {&old_lease, 1}), 1U) << "its entry now serves a later lease";
  EXPECT_EQ(counters().leases, 1U);
}

TEST_F(SchedulerTest, DerivingHoldsUpNeitherStoredBricksNorFinerLevels) {
  const std::size_t stored = volume_;
  const std::size_t finer = world_.add_coarser(stored, VoxelCoord::all(2));
  volume_ = world_.add_coarser(world_.add_coarser(finer, VoxelCoord::all(2)), VoxelCoord::all(2));
  const BatchId coarsest = ask(a_, kOne, {}, 100);
  for (int i = 0; i < 20; ++i) world_.derives.empty() ? world_.finish_read(0) : world_.finish_derive(0);
  volume_ = stored;
  const BatchId plain = ask(a_, {{7, 7, 7}, {8, 8, 8}});
  volume_ = finer;
  const BatchId fine = ask(a_, {{3, 3, 3}, {4, 4, 4}});
  while (answers(plain).empty() || answers(fine).empty()) {
    if (!world_.uploads.empty()) {
      world_.finish_upload(0);
    } else {
      world_.derives.empty() ? world_.finish_read(0) : world_.finish_derive(0);
    }
  }
  EXPECT_LT(counters().derived_chunks, 20U) << "of 73";

  world_.cancel(coarsest);
  world_.settle();
  EXPECT_LT(counters().derived_chunks, 25U) << "what nobody wants is not derived";
}

TEST_F(SchedulerTest, ACrashFailsNothingUnlessItRepeats) {
  const BatchId once = ask(a_, kOne);
  world_.finish_read(0, Simulation::Fault::crash);
  world_.settle();
  EXPECT_EQ(first_error(once), nullptr);

  const BrickBox far{{7, 7, 7}, {8, 8, 8}};
  const BatchId always = ask(a_, far);
  while (!world_.reads.empty()) world_.finish_read(0, Simulation::Fault::crash);
  EXPECT_NE(first_error(always), nullptr);
  EXPECT_EQ(first_error(load(a_, far)), nullptr) << "a failure is not remembered";
}

TEST_F(SchedulerTest, AFileThatHangsItsReadersLeavesReadersAndBlocksForOthers) {
  ask(a_, kAll, order(Target::host, true));
  // Its other channels hang with it.
  const std::uint64_t file = world_.volumes[volume_].level->file;
  for (int channel = 1; channel < 3; ++channel) {
    volume_ = world_.add_volume({VoxelCoord::all(16)}, VoxelCoord::all(4));
    world_.volumes[volume_].level->file = file;
    ask(a_, kAll, order(Target::host, true));
  }
  const std::size_t stuck = world_.reads.size();
  volume_ = world_.add_volume({VoxelCoord::all(8)}, VoxelCoord::all(4));
  const BatchId other = ask(b_, kOne);
  while (world_.reads.size() > stuck) world_.finish_read(stuck);
  ASSERT_EQ(world_.uploads.size(), 1U);
  world_.finish_upload(0);
  EXPECT_EQ(first_error(other), nullptr);
}

}  // namespace
}  // namespace brickcache::test
