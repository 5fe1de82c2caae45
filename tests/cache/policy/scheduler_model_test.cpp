// Random clients against the simulation, with completions in random order. A failure names its seed.
#include <random>

#include "tests/cache/policy/simulation.h"
#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

using namespace std::chrono_literals;

class RandomRun {
 public:
  explicit RandomRun(unsigned seed)
      : random_(seed), in_bulk_(seed % 5 < 2), reading_(seed % 11 < 7), world_(plan_for(seed)) {
    for (const VoxelType type :
         {VoxelType::uint8, VoxelType::int16, VoxelType::uint16, VoxelType::float32, VoxelType::uint64}) {
      const VoxelCoord shape =
          in_bulk_ ? VoxelCoord::all(22) - coord<VoxelUnit>(7) : coord<VoxelUnit>(22) + VoxelCoord::all(1);
      const VoxelCoord corner = coord<VoxelUnit>(12);
      const TestVolume volume{shape, type, random_(), {corner, corner + coord<VoxelUnit>(30)}};
      const VoxelBox damage =
          chance(2) ? VoxelBox{corner, corner + VoxelCoord::all(2)} & volume.box() : VoxelBox{};
      const VoxelCoord tile = chance(4) ? VoxelCoord{1, 22, 22} : coord<VoxelUnit>(8) + VoxelCoord::all(2);
      const bool in_strips = width_of(type) <= 4 && chance(4);
      const std::uint64_t large_job_bytes =
          std::min(3 * tile.product() * width_of(type) / 256 * 256 + 512,
                   world_.plan.pool.bytes() -
                       round_up(8 * BrickFormat{8, world_.plan.brick.ghost}.voxels(), kAlignmentBytes));
      const bool large = !in_strips && large_job_bytes >= tile.product() * width_of(type) + 256 && chance(4);
      std::size_t level = world_.add_volume(volume, in_strips ? std::nullopt : std::optional(tile), damage,
                                            large ? large_job_bytes : 0);
      widest_ = level;
      world_.volumes[level].level->file = pick(3);
      world_.volumes[level].level->stream_bytes = in_strips || chance(8) ? 0 : 1;
      while (type != VoxelType::float32 && chance(2))
        level = world_.add_coarser(level, {chance(3) ? 1 : 2, 2, 2});
    }
    if (seed % 6 == 1) world_.scheduler.set_ready_bytes(world_.plan.pool.segment_bytes);
    for (int i = 0; i < 4; ++i) clients_.push_back(world_.scheduler.add_client());
  }

  void step() {
    const std::size_t dice = pick(reading_ ? 115 : 100);
    ClientId& client = clients_[pick(clients_.size())];
    if (dice >= 105) {
      copy_some();
    } else if (dice >= 100) {
      if (chance(3)) look_up(client);
      borrow(client);
    } else if (dice < 3 && in_bulk_) {
      submit_blocks(client);
    } else if (dice < (in_bulk_ ? 4 : 8)) {
      submit(client);
    } else if (in_bulk_ && dice == 4) {
      world_.settle();
    } else if (dice < 16 && !world_.decodes.empty()) {
      world_.finish_decode(pick(world_.decodes.size()),
                           chance(3) ? Simulation::Fault::error : Simulation::Fault::none);
      world_.packed_percent = static_cast<std::uint32_t>(pick(100));
    } else if (dice < 20 && !world_.derives.empty()) {
      world_.finish_derive(pick(world_.derives.size()),
                           chance(60) ? Simulation::Fault::error : Simulation::Fault::none);
    } else if (dice == 99 && !world_.cache_folder.empty()) {
      world_.cache_folder.erase(std::next(world_.cache_folder.begin(),
                                          static_cast<std::ptrdiff_t>(pick(world_.cache_folder.size()))));
      world_.chunks_were_lost = true;
    } else if (dice < 50 && !world_.reads.empty()) {
      using enum Simulation::Fault;
      world_.finish_read(pick(world_.reads.size()), chance(60) ? error : chance(30) ? crash : none);
    } else if (dice < 70 && !world_.uploads.empty()) {
      world_.finish_upload(pick(world_.uploads.size()),
                           chance(40) ? Simulation::Fault::error : Simulation::Fault::none);
    } else if (dice >= 70 && dice < 95 && !world_.leases.empty()) {
      world_.release(any_of(world_.leases));
    } else if (dice == 95 && !world_.batches.empty()) {
      const BatchId id = any_of(world_.batches);
      const auto index = static_cast<std::uint32_t>(pick(world_.batches.at(id).size()));
      world_.cancel(id, {&index, pick(2)});
    } else if (dice == 96) {
      world_.wait(chance(4) ? 600ms : 10ms);  // Reads are slow after the first, and a reservation ends.
    } else if (dice == 97 && chance(8)) {
      world_.scheduler.evict(
          [level = LevelId{pick(world_.volumes.size())}](LevelId id) { return id == level; }, chance(2));
      world_.advance();
    } else if (dice == 97) {
      world_.scheduler.set_interactive(client, chance(6));
    } else if (dice == 98 && chance(3)) {
      world_.disconnect(std::exchange(client, world_.scheduler.add_client()));
    }
    std::erase_if(world_.batches, [](const auto& batch) { return batch.second.done(); });
  }

  /// With the clock stopped, so that no timeout can hide a deadlock.
  void drain() {
    for (world_.settle(); !world_.leases.empty() || !world_.borrowed.empty(); world_.settle()) {
      if (!world_.leases.empty()) world_.release(any_of(world_.leases));
      if (!world_.borrowed.empty()) forget(0);
    }
    for (const auto& [id, batch] : world_.batches) EXPECT_TRUE(batch.done()) << "every request is answered";
    EXPECT_EQ(counters().open_requests, 0U);
  }

  CacheCounters counters() const { return world_.scheduler.counters(); }
  const auto& seen() const { return world_.seen; }

 private:
  MemoryPlan plan_for(unsigned seed) {
    const MemoryPlan plan =
        tiny_plan(static_cast<int>(seed % 3), (in_bulk_ ? 6 : 2) + pick(10),
                  (in_bulk_ ? 7 : 1) + pick(seed % 2 == 0 ? 8 : 16), seed % 7 == 0 ? 8 : 16);
    return seed % 4 == 0 ? plan : with_device_decoding(plan, 8 + pick(64));
  }

  std::size_t pick(std::size_t count) { return random_() % count; }
  bool chance(std::size_t one_in) { return pick(one_in) == 0; }

  template <class Unit>
  Coord<Unit> coord(std::size_t limit) {
    return Coord<Unit>::per_axis([&](int) { return static_cast<std::int64_t>(pick(limit)); });
  }

  template <class Map>
  Map::key_type any_of(const Map& map) {
    return std::next(map.begin(), static_cast<std::ptrdiff_t>(pick(map.size())))->first;
  }

  void submit(ClientId client) {
    const std::size_t volume =
        in_bulk_ ? widest_ + pick(world_.volumes.size() - widest_) : pick(world_.volumes.size());
    const BrickCoord bricks = world_.plan.brick.covering(world_.volumes[volume].volume.box()).hi;
    BatchOrder order;
    order.target = chance(6) ? Target::gpu : chance(8) ? Target::host : Target::lease;
    order.bulk = chance(2);
    order.all_or_nothing = order.target == Target::lease && chance(2);
    if (!order.all_or_nothing && chance(5)) order.visible = {-5, 4};
    order.opportunistic = reading_ && order.target == Target::gpu && chance(2);
    order.wait_for_slots = !chance(5);
    order.deadline = world_.now + (chance(4) ? 10ms * static_cast<int>(pick(4)) : 1h);
    const auto lo = BrickCoord::per_axis(
        [&](int i) { return static_cast<std::int64_t>(pick(static_cast<std::size_t>(bricks[i]))); });
    const bool mixed_priorities = chance(3);
    const auto priority =
        order.target == Target::host && chance(2) ? kPreloadPriority : static_cast<Priority>(pick(3));
    BrickBox{lo, lo + coord<BrickUnit>(chance(40) ? 7 : 3) + BrickCoord::all(1)}.for_each([&](BrickCoord at) {
      const BrickWant want{NodeId::of_brick(at), 0,
                           mixed_priorities ? static_cast<Priority>(pick(3)) : priority};
      order.wants.insert(order.wants.end(), chance(20) ? 2 : 1, want);
    });
    world_.submit(client, volume, std::move(order));
  }

  void look_up(ClientId client) {
    std::vector<std::pair<std::size_t, BrickBox>> boxes(1 + pick(3));
    for (auto& [volume, box] : boxes) {
      volume = pick(world_.volumes.size());
      box.lo = coord<BrickUnit>(3);
      box.hi = box.lo + coord<BrickUnit>(4);
    }
    world_.look_up(client, boxes);
  }

  /// A box as the client library asks for it: in tiles, in strips of its own choice, or in blocks.
  void borrow(ClientId client) {
    const std::size_t volume = pick(world_.volumes.size());
    const Level& level = *world_.volumes[volume].level;
    const VoxelCoord shape = level.layout.box().hi;
    BatchOrder order;
    if (!level.derived && !chance(4)) {
      const VoxelCoord tile =
          level.layout.tile().value_or(coord<VoxelUnit>(3) * VoxelCoord{1, 2, 8} + VoxelCoord{1, 2, 4});
      if (const VoxelCoord clipped = (VoxelBox{{}, tile} & level.layout.box()).hi;
          !level.layout.tile() || clipped == tile)
        order.tile = clipped;
      order.for_device = !chance(8);
    }
    order.deadline = world_.now + (chance(4) ? 10ms * static_cast<int>(pick(4)) : 1h);
    const auto lo = VoxelCoord::per_axis(
        [&](int i) { return static_cast<std::int64_t>(pick(static_cast<std::size_t>(shape[i]))); });
    const VoxelBox box =
        VoxelBox{lo, lo + coord<VoxelUnit>(chance(10) ? 22 : 8) + VoxelCoord::all(1)} & level.layout.box();
    const Grid<TileUnit> cells{order.tile.value_or(VoxelCoord::all(world_.plan.brick.size))};
    const VoxelBox wanted = order.for_device && !chance(4) ? level.layout.box() : box;
    cells.cells_touching(box).for_each([&](TileCoord at) { order.boxes.push_back(cells.cell(at) & wanted); });
    world_.submit(client, volume, std::move(order));
  }

  /// Returns some loans, and reads some places again long after.
  void copy_some() {
    for (int i = 0; i < 4 && !world_.borrowed.empty(); ++i) {
      const std::size_t index = pick(world_.borrowed.size());
      if (chance(3)) {
        forget(index);
      } else {
        world_.borrowed[index].loan == LoanId::none ? world_.read_again(index) : world_.give_back(index);
      }
    }
    if (chance(8)) world_.wait(kLoanTerm);
  }

  void forget(std::size_t index) {
    world_.give_back(index);
    world_.borrowed.erase(world_.borrowed.begin() + static_cast<std::ptrdiff_t>(index));
  }

  /// Whole blocks in bulk, which is what fills the packed tier and what is sent from it.
  void submit_blocks(ClientId client) {
    BatchOrder order{.levels = {},
                     .wants = {},
                     .target = static_cast<Target>(pick(3)),
                     .bulk = true,
                     .deadline = world_.now + 1h};
    const BrickCoord lo = coord<BrickUnit>(2) * BrickCoord::all(2);
    BrickBox{lo, lo + BrickCoord{2, 4, 4}}.for_each(
        [&](BrickCoord at) { order.wants.push_back({NodeId::of_brick(at), 0, kPreloadPriority}); });
    world_.submit(client, widest_, std::move(order));
  }

  std::mt19937 random_;
  bool in_bulk_;
  bool reading_;
  std::size_t widest_ = 0;
  Simulation world_;
  std::vector<ClientId> clients_;
};

TEST(SchedulerModel, RandomRunsKeepEveryPromise) {
  constexpr unsigned kSeeds = kSanitized ? 80 : 200;
  std::map<std::string, std::uint64_t> seen;
  for (unsigned seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RandomRun run(seed);
    for (int step = 0; step < 3000 && !HasFailure(); ++step) ASSERT_NO_THROW(run.step());
    ASSERT_NO_THROW(run.drain());
    const CacheCounters counters = run.counters();
    for (const auto& [event, count] : run.seen()) seen[event] += count;
    seen["tiles refused by the device"] += counters.decoding.refused_tiles;
    seen["slot hits"] += counters.gpu.hits;
    seen["slot evictions"] += counters.gpu.evictions;
    seen["block hits"] += counters.host.hits;
    seen["block evictions"] += counters.host.evictions;
    seen["tile evictions"] += counters.tiles.evictions;
    seen["whole-block bricks"] += counters.uploads.whole_block_bricks;
    seen["packed bricks"] += counters.uploads.packed_bricks;
    seen["zero bricks"] += counters.zero_bricks;
    seen["skipped bricks"] += counters.skipped_bricks;
    seen["derived chunks"] += counters.derived_chunks;
    seen["packs"] += counters.packed.packs;
    seen["unpacks"] += counters.packed.unpacks;
    seen["failures"] += counters.failed;
    seen["cancels"] += counters.cancelled;
    seen["timeouts"] += counters.timed_out;
  }
  EXPECT_EQ(seen.size(), 31U) << "some kind of event never came up";
  for (const auto& [event, count] : seen) EXPECT_GT(count, 3 * kSeeds) << "the runs hardly meet " << event;
}

}  // namespace
}  // namespace brickcache::test
