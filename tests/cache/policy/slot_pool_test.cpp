#include "cache/policy/tiers/slot_pool.h"

#include <list>
#include <map>
#include <random>

#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

NodeKey brick(std::int64_t n) {
  return {LevelId{1}, NodeId::of_brick({0, 0, n})};
}

TEST(SlotPool, EvictsExactlyAsAPlainLruListDoes) {
  const SlotPlan plan{256, 8, 3};
  SlotPool pool(plan);
  std::list<std::int64_t> evictable;
  std::map<std::int64_t, SlotId> held;
  std::mt19937 random(1);
  for (int step = 0; step < 20'000; ++step) {
    const auto n = static_cast<std::int64_t>(random() % 24);
    const bool resident = held.contains(n) || std::ranges::count(evictable, n) > 0;
    const auto found = pool.find(brick(n));
    ASSERT_EQ(found.has_value(), resident) << "at step " << step;
    if (held.contains(n)) {
      pool.let_go(held.extract(n).mapped());
      evictable.push_back(n);
    } else if (found) {
      pool.hold(held[n] = *found);
      evictable.remove(n);
    } else if (held.size() < plan.capacity(2)) {
      if (held.size() + evictable.size() == plan.capacity(2)) evictable.pop_front();
      held[n] = pool.take(brick(n), 2);
    }
    ASSERT_EQ(pool.available(2), plan.capacity(2) - held.size());
    ASSERT_EQ(pool.check_invariants(), held.size());
  }
  EXPECT_GT(pool.evictions(), 1000U);
}

TEST(SlotPool, SlabsChangeWidthAsDemandMoves) {
  const SlotPlan plan{256, 8, 4};
  SlotPool pool(plan);
  std::int64_t next = 0;
  for (const std::size_t width : {1, 8, 2, 4, 1}) {
    const std::int64_t first = next;
    for (std::uint64_t i = 0; i < plan.capacity(width); ++i) pool.let_go(pool.take(brick(next++), width));
    for (std::int64_t n = first; n < next; ++n) EXPECT_TRUE(pool.find(brick(n))) << "width " << width;
    pool.check_invariants();
  }
}

TEST(SlotPool, LeasesScatteredOverEverySlabLeaveEachWidthASlot) {
  const SlotPlan plan{256, 8, 4};
  SlotPool pool(plan);
  for (std::int64_t n = 0; pool.available(1) > 0; ++n) pool.take(brick(n), 1);
  for (const std::size_t width : {2, 4, 8}) EXPECT_EQ(pool.available(width), 1U);
}

}  // namespace
}  // namespace brickcache::test
