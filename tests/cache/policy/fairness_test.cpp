// Nobody is held up by another's stalled file, and no large batch by a stream of small ones.
#include "tests/cache/policy/simulation.h"
#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

using namespace std::chrono_literals;

BatchOrder leases_of(const BrickBox& bricks, TimePoint now, bool all_or_nothing) {
  BatchOrder order{{}, {}, Target::lease, false, all_or_nothing, now + 1h};
  bricks.for_each([&](BrickCoord at) { order.wants.push_back({NodeId::of_brick(at)}); });
  return order;
}

void release_batch(Simulation& world, BatchId id) {
  for (const auto& [index, answer] : std::map(world.batches.at(id).answers)) world.release(answer.lease);
}

/// Finishes all work but the reads of other volumes.
void settle_only(Simulation& world, std::size_t volume) {
  for (;;) {
    const auto own = std::ranges::find(world.reads, world.volumes[volume].level, &ReadJob::level);
    if (own != world.reads.end()) {
      world.finish_read(static_cast<std::size_t>(own - world.reads.begin()));
    } else if (!world.uploads.empty()) {
      world.finish_upload(0);
    } else if (!world.decodes.empty()) {
      world.finish_decode(0);
    } else {
      return;
    }
  }
}

TEST(Fairness, StalledFilesLeaveAnotherReadersBlocksAndSlots) {
  for (const VoxelCoord tile : {VoxelCoord::all(4), VoxelCoord{1, 32, 32}}) {
    for (const int stalled : {2, 3, 5}) {
      SCOPED_TRACE(std::to_string(stalled) + " stalled, in tiles of " + to_string(tile));
      Simulation world(tiny_plan(1, 32, 12, 1024));
      std::vector<BatchId> waiting;
      for (int i = 0; i < stalled; ++i) {
        // Each brick is in a block of its own.
        BatchOrder order = leases_of({}, world.now, false);
        BrickBox{{}, BrickCoord::all(4)}.for_each(
            [&](BrickCoord at) { order.wants.push_back({NodeId::of_brick(at + at)}); });
        const std::size_t volume = world.add_volume({VoxelCoord::all(32)}, tile);
        waiting.push_back(world.submit(world.scheduler.add_client(), volume, order));
      }
      const std::size_t local = world.add_volume({VoxelCoord::all(32)}, VoxelCoord::all(4));
      const BatchId id =
          world.submit(world.scheduler.add_client(), local, leases_of({{}, {2, 4, 4}}, world.now, false));
      for (int i = 0; i <= stalled; ++i) {
        settle_only(world, local);
        if (world.batches.at(id).done()) break;
        ASSERT_LE(world.scheduler.next_deadline(), world.now + 500ms);
        world.wait(500ms);
      }
      ASSERT_TRUE(world.batches.at(id).done());
      for (world.settle(); !world.leases.empty(); world.settle()) world.release(world.leases.begin()->first);
      for (const BatchId each : waiting)
        EXPECT_TRUE(world.batches.at(each).done()) << "they go on when they wake";
    }
  }
}

/// The pool has 33 slots, and the quota is 16.
class LargeBatch : public testing::Test {
 protected:
  BatchId ask(ClientId client, const BrickBox& bricks, bool all_or_nothing = true) {
    const BatchId id = world_.submit(client, volume_, leases_of(bricks, world_.now, all_or_nothing));
    world_.settle();
    return id;
  }

  BatchId ask_row(std::size_t i, bool all_or_nothing = true) {
    const auto y = static_cast<std::int64_t>(i);
    return ask(small_[i], {{7, y, 0}, {8, y + 1, 6}}, all_or_nothing);
  }

  bool done(BatchId id) const { return world_.batches.at(id).done(); }

  Simulation world_{tiny_plan(1, 8, 8, 64)};
  std::size_t volume_ = world_.add_volume({VoxelCoord::all(32)}, VoxelCoord::all(4));
  std::array<ClientId, 5> small_{world_.scheduler.add_client(), world_.scheduler.add_client(),
                                 world_.scheduler.add_client(), world_.scheduler.add_client(),
                                 world_.scheduler.add_client()};
  ClientId large_ = world_.scheduler.add_client();
};

TEST_F(LargeBatch, GetsItsTurnAmongSmallOnesOfEitherKind) {
  for (const bool all_or_nothing : {true, false}) {
    std::array<BatchId, 5> held{};
    for (std::size_t i = 0; i < held.size(); ++i) held[i] = ask_row(i, all_or_nothing);
    const BatchId large = ask(large_, {{}, {2, 2, 4}});
    for (std::size_t turn = 0; turn < 20 && !done(large); ++turn) {
      world_.wait(100ms);
      world_.settle();
      BatchId& own = held[turn % held.size()];
      if (!done(own)) continue;
      release_batch(world_, own);
      own = ask_row(turn % held.size(), all_or_nothing);
    }
    ASSERT_TRUE(done(large));
    for (world_.settle(); !world_.leases.empty(); world_.settle())
      world_.release(world_.leases.begin()->first);
  }
}

TEST_F(LargeBatch, HoldsNobodyUpWhileAHoarderIsInItsWay) {
  for (std::size_t i = 0; i < 4; ++i) ask_row(i);
  const BatchId large = ask(large_, {{}, {2, 2, 4}});
  for (int turn = 0; turn < 30; ++turn) {
    const BatchId small = ask_row(4);
    ASSERT_TRUE(done(small));
    world_.wait(100ms);
    release_batch(world_, small);
  }
  EXPECT_FALSE(done(large));
}

TEST_F(LargeBatch, KeepsOthersOutOnlyForATermIfItsOvertakersStay) {
  std::array<BatchId, 4> held{};
  for (std::size_t i = 0; i < held.size(); ++i) held[i] = ask_row(i);
  const BatchId large = ask(large_, {{}, {2, 2, 4}});
  for (std::size_t i = 0; i < 2; ++i) {
    release_batch(world_, held[i]);
    ASSERT_TRUE(done(ask_row(i)));
  }
  world_.wait(100ms);
  const BatchId late = ask_row(4);
  EXPECT_FALSE(done(late));
  EXPECT_EQ(world_.scheduler.next_deadline(), world_.now + 500ms);
  world_.wait(500ms);
  world_.settle();
  EXPECT_TRUE(done(late));
  EXPECT_FALSE(done(large));
}

}  // namespace
}  // namespace brickcache::test
