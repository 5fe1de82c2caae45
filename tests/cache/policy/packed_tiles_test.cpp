// When tiles are kept as they are stored, and who decodes them.
#include "tests/cache/policy/simulation.h"
#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

/// A pool of 32 blocks, and volumes of 8-byte voxels that are so many blocks long, with a tile for each
/// brick.
class PackedTiles : public testing::Test {
 protected:
  PackedTiles() { world_.packed_percent = 30; }

  static MemoryPlan plan() {
    MemoryPlan plan = with_device_decoding(tiny_plan(1, 200, 32, 64));
    plan.packed_record_bytes = 300 << 10;
    return plan;
  }

  std::size_t add_volume(std::int64_t blocks, const VoxelBox& damage = {}, const VoxelBox& hole = {}) {
    const std::size_t volume =
        world_.add_volume({{8, 8, 8 * blocks}, VoxelType::uint64, 1, hole}, VoxelCoord::all(4), damage);
    world_.volumes[volume].level->stream_bytes = 200;
    return volume;
  }

  /// A new client asks for all of a volume. The simulation checks every voxel that is leased.
  BatchId ask(std::size_t volume, Target target, bool bulk = true) {
    BatchOrder order{{}, {}, target, bulk, false, TimePoint::max()};
    const Priority priority = bulk && target != Target::lease ? kPreloadPriority : kDefaultPriority;
    world_.volumes[volume].level->cores().for_each(
        [&](BrickCoord at) { order.wants.push_back({NodeId::of_brick(at), 0, priority}); });
    return world_.submit(world_.scheduler.add_client(), volume, std::move(order));
  }

  /// A new client borrows so much of each tile, for a GPU array.
  BatchId read(std::size_t volume, std::int64_t side) {
    BatchOrder order;
    order.deadline = TimePoint::max();
    order.for_device = true;
    const Grid<TileUnit> tiles{order.tile.emplace(VoxelCoord::all(4))};
    tiles.cells_touching(world_.volumes[volume].volume.box()).for_each([&](TileCoord at) {
      order.boxes.push_back({tiles.cell(at).lo, tiles.cell(at).lo + VoxelCoord::all(side)});
    });
    return world_.submit(world_.scheduler.add_client(), volume, std::move(order));
  }

  /// With every loan returned as it comes.
  CacheCounters copied() {
    for (world_.settle(); !world_.borrowed.empty(); world_.settle()) {
      world_.give_back(world_.borrowed.size() - 1);
      world_.borrowed.pop_back();
    }
    return settled();
  }

  CacheCounters settled() {
    world_.settle();
    EXPECT_EQ(world_.scheduler.counters().open_requests, 0U);
    return world_.scheduler.counters();
  }

  Simulation world_{plan()};
};

TEST_F(PackedTiles, ALargeLoadIsDecodedOnTheDeviceAndEachTileOnce) {
  ask(add_volume(12), Target::lease);
  const CacheCounters counters = settled();
  EXPECT_EQ(counters.uploads.packed_bricks, 96U);
  EXPECT_EQ(counters.tiles.misses, 96U);
  EXPECT_GT(counters.decoding.gpu_bytes, counters.decoding.cpu_bytes);
}

TEST_F(PackedTiles, TheCpuDecodesALoadThatIsSmallOrNotInBulkOrOfAnUnknownCodec) {
  ask(add_volume(1), Target::lease);
  ask(add_volume(12), Target::lease, false);
  const std::size_t unknown = add_volume(12);
  world_.volumes[unknown].level->stream_bytes = 0;
  ask(unknown, Target::gpu);
  EXPECT_EQ(settled().packed.packs, 0U);
}

TEST_F(PackedTiles, AClientThatStartsToDrawTurnsALoadOverToTheCpu) {
  ask(add_volume(12), Target::lease);
  ASSERT_TRUE(world_.reads.at(0).pack);
  world_.scheduler.set_interactive(world_.scheduler.add_client(), true);
  const CacheCounters counters = settled();
  EXPECT_EQ(counters.decoding.gpu_bytes + counters.uploads.packed_bricks + counters.failed, 0U);
}

TEST_F(PackedTiles, ALargeReadToTheGpuBorrowsTilesThatTheDeviceHasDecoded) {
  read(add_volume(12, {{1, 1, 45}, {2, 2, 46}}), 4);
  const CacheCounters counters = copied();
  EXPECT_GT(world_.seen["loans on the device"], 48U);
  EXPECT_EQ(counters.failed, 1U);
  EXPECT_EQ(counters.resident_bricks, 0U);
}

TEST_F(PackedTiles, PatchesGoToTheDeviceOnlyIfTheirLevelIsFarLargerThanTheHostPool) {
  read(add_volume(24), 2);
  EXPECT_EQ(copied().packed.packs, 0U);
  read(add_volume(160), 2);
  EXPECT_GT(copied().decoding.gpu_tiles, 0U);
}

TEST_F(PackedTiles, AReaderThatNeverReturnsItsLoansHoldsTheDeviceForATermOnly) {
  read(add_volume(16), 4);
  world_.settle();
  world_.wait(kLoanTerm);
  const std::uint64_t before = world_.scheduler.counters().decoding.gpu_tiles;
  ask(add_volume(12), Target::lease);
  world_.settle();
  EXPECT_GT(world_.scheduler.counters().decoding.gpu_tiles, before + 48);
  copied();
  EXPECT_GT(world_.seen["overdue loans"], 0U);
}

TEST_F(PackedTiles, AnUrgentBatchOvertakesThePreloadThatWantsTheSameBricks) {
  const std::size_t volume = add_volume(96);
  const BatchId preload = ask(volume, Target::gpu);
  BatchOrder order{{}, {}, Target::lease, true, false, TimePoint::max()};
  BrickBox{{0, 0, 190}, {2, 2, 192}}.for_each(
      [&](BrickCoord at) { order.wants.push_back({NodeId::of_brick(at), 0, kVisiblePriority}); });
  const BatchId urgent = world_.submit(world_.scheduler.add_client(), volume, std::move(order));
  while (!world_.batches.at(urgent).done()) {
    if (!world_.reads.empty()) world_.finish_read(0);
    if (!world_.decodes.empty()) world_.finish_decode(0);
    if (!world_.uploads.empty()) world_.finish_upload(0);
  }
  EXPECT_LT(world_.batches.at(preload).answers.size(), 96U * 8 / 2);
  settled();
}

TEST_F(PackedTiles, ADamagedTileThatIsMetAgainAndAgainDoesNotTurnTheDeviceOff) {
  const std::size_t volume = add_volume(6, {{1, 1, 5}, {2, 2, 6}});
  for (std::uint64_t pass = 0, before = 0; pass < 80; ++pass) {
    ask(volume, Target::gpu);
    const std::uint64_t decoded = settled().decoding.gpu_tiles;
    ASSERT_GT(decoded, std::exchange(before, decoded)) << pass;
    world_.scheduler.evict([](LevelId /*level*/) { return true; }, false);
  }
}

TEST_F(PackedTiles, ZeroBricksTakeNoSlot) {
  ask(add_volume(12, {}, {{}, {8, 8, 49}}), Target::lease);
  const CacheCounters counters = settled();
  EXPECT_EQ(counters.zero_bricks, 48U);
  EXPECT_EQ(counters.uploads.packed_bricks, 48U);
}

TEST_F(PackedTiles, DamageFailsOnlyTheBricksThatTouchIt) {
  ask(add_volume(12, {{1, 1, 5}, {2, 2, 6}}), Target::lease);
  const CacheCounters counters = settled();
  EXPECT_EQ(counters.failed, 1U);
  EXPECT_GT(counters.decoding.refused_tiles, 0U);
}

TEST_F(PackedTiles, APreloadKeepsMoreThanThePoolHoldsPlainAndNeitherWayReadsItAgain) {
  const std::size_t volume = add_volume(64);
  ask(volume, Target::host);
  ASSERT_EQ(settled().packed.tiles, 512U);
  ask(volume, Target::gpu);
  EXPECT_EQ(settled().uploads.packed_bricks, 512U);
  world_.scheduler.evict([](LevelId /*level*/) { return true; }, true);
  world_.scheduler.set_interactive(world_.scheduler.add_client(), true);
  ask(volume, Target::gpu);
  const CacheCounters counters = settled();
  EXPECT_EQ(counters.packed.packs, 512U);
  EXPECT_EQ(counters.packed.unpacks, 512U);
}

TEST_F(PackedTiles, DerivingGetsTheBlockOfBricksThatAreBeingCut) {
  const std::size_t volume = add_volume(12);
  ask(volume, Target::gpu);
  while (world_.uploads.empty()) world_.decodes.empty() ? world_.finish_read(0) : world_.finish_decode(0);
  ask(world_.add_coarser(volume, VoxelCoord::all(2)), Target::lease, false);
  while (!world_.derives.empty()) world_.finish_derive(0);
  EXPECT_EQ(settled().failed, 0U);
}

TEST_F(PackedTiles, APreloadDoesNotEvictTheBlocksOfAnActiveClient) {
  const std::size_t used = add_volume(4);
  ask(add_volume(1), Target::lease, false);
  ask(used, Target::host, false);
  world_.settle();
  ask(add_volume(160), Target::host);
  ASSERT_GT(settled().host.evictions, 0U);
  EXPECT_TRUE(world_.batches.at(ask(used, Target::host, false)).done()) << "with no read";
}

TEST_F(PackedTiles, AHungFileHoldsUpNoOther) {
  for (const Target target : {Target::gpu, Target::host}) {
    ask(add_volume(64), target);
    const std::size_t hung = world_.reads.size();
    const BatchId other = ask(add_volume(24), target);
    while (world_.reads.size() > hung || !world_.decodes.empty() || !world_.uploads.empty()) {
      if (world_.reads.size() > hung) world_.finish_read(hung);
      if (!world_.decodes.empty()) world_.finish_decode(0);
      if (!world_.uploads.empty()) world_.finish_upload(0);
    }
    EXPECT_TRUE(world_.batches.at(other).done());
    world_.settle();
  }
}

TEST_F(PackedTiles, TilesThatPackToNothingAreLimitedByTheirRecords) {
  ask(add_volume(120, {}, {{}, {8, 8, 960}}), Target::host);
  EXPECT_EQ(settled().packed.tiles, world_.plan.packed_record_bytes / 512);
}

TEST_F(PackedTiles, AReaderIsNotBelievedThatReportsAnImpossibleSize) {
  ask(add_volume(12), Target::lease);
  const ReadJob job = world_.reads.at(0);
  world_.reads.erase(world_.reads.begin());
  world_.scheduler.finish_read(
      job.id,
      {{job.steps.size(), {.damage = {}, .bricks = {}, .packed = PackedSize{1 << 20, 512, 1, 1}}}, nullptr},
      world_.now);
  world_.advance();
  EXPECT_EQ(settled().failed, 0U);
}

}  // namespace
}  // namespace brickcache::test
