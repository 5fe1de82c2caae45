#include "cache/policy/tiers/slot_pool.h"

#include <algorithm>
#include <span>

namespace brickcache {

SlotPool::SlotPool(const SlotPlan& plan) : plan_(plan), unused_slabs_(plan.slabs) {
  for (std::size_t width = 1; width <= plan.max_width; width *= 2) {
    Slab& slab = add_slab(plan.home_offset(width));
    slab.home = true;
    cut(slab, width);
  }
}

std::optional<SlotId> SlotPool::find(const NodeKey& brick) const {
  const SlotId* found = index_.find(brick);
  return found == nullptr ? std::nullopt : std::optional(*found);
}

std::uint64_t SlotPool::available(std::size_t width) const {
  const WidthLists& own = lists_[width_class(width)];
  std::uint64_t slabs = unused_slabs_;
  for (const WidthLists& other : lists_) slabs += &other == &own ? 0 : other.idle.size();
  return own.free.size() + own.evictable.size() + slabs * (plan_.max_width / width);
}

std::uint64_t SlotPool::vacant(std::size_t width) const {
  return lists_[width_class(width)].free.size() + unused_slabs_ * (plan_.max_width / width);
}

bool SlotPool::has_stale(std::size_t width) {
  WidthLists& own = lists_[width_class(width)];
  return std::ranges::any_of(lists_, [&](WidthLists& lists) {
    const LruLink* oldest =
        &lists == &own ? static_cast<LruLink*>(own.evictable.victim()) : lists.idle.victim();
    return oldest != nullptr && !clock_.is_recent(*oldest);
  });
}

SlotId SlotPool::take(const NodeKey& brick, std::size_t width, bool for_scan) {
  WidthLists& lists = lists_[width_class(width)];
  if (lists.free.size() == 0) free_a_slot(width, clock_.spare_after(for_scan));
  Slot& slot = *lists.free.victim();
  hold(slot.id);
  slot.scanned = for_scan;
  slot.brick = brick;
  invariant(index_.put(brick, slot.id), "a brick has one slot");
  used_bytes_ += plan_.slot_bytes(width);
  return slot.id;
}

void SlotPool::hold(SlotId id, bool for_scan) {
  Slab& slab = slab_of(id);
  Slot& slot = slab.slots[place_of(id)];
  if (slot.holds++ == 0) {
    WidthLists& lists = lists_[width_class(slab.width)];
    (slot.brick ? lists.evictable : lists.free).remove(slot);
    if (slab.held_slots++ == 0 && !slab.home) lists.idle.remove(slab);
  }
  slot.scanned = slot.scanned && for_scan;
}

void SlotPool::let_go(SlotId id) {
  Slab& slab = slab_of(id);
  Slot& slot = slab.slots[place_of(id)];
  invariant(slot.holds > 0, "only a held slot is let go");
  if (--slot.holds > 0) return;
  WidthLists& lists = lists_[width_class(slab.width)];
  lists.evictable.push_newest(slot, clock_.next());
  if (--slab.held_slots > 0 || slab.home) return;
  slab.scanned =
      std::ranges::all_of(slab.slots, [](const Slot& each) { return each.scanned || !each.brick; });
  lists.idle.push_newest(slab, clock_.now());
}

void SlotPool::discard(SlotId id) {
  let_go(id);
  invariant(holds(id) == 0, "a slot is leased only after its copy");
  evict(slab_of(id).slots[place_of(id)]);
}

std::uint64_t SlotPool::evict_all(const LevelFilter& chosen) {
  std::uint64_t held = 0;
  for (Slab& slab : slabs_) {
    for (Slot& slot : std::span(slab.slots).first(slab.slot_count)) {
      if (!slot.brick || !chosen(slot.brick->level)) continue;
      held += slot.holds > 0 ? 1 : 0;
      if (slot.holds == 0) evict(slot);
    }
  }
  return held;
}

std::uint32_t SlotPool::holds(SlotId id) const {
  return slab_of(id).slots[place_of(id)].holds;
}

std::uint64_t SlotPool::offset(SlotId id) const {
  return slab_of(id).offset + place_of(id) * bytes(id);
}

std::uint64_t SlotPool::bytes(SlotId id) const {
  return plan_.slot_bytes(slab_of(id).width);
}

SlotPool::Slab& SlotPool::add_slab(std::uint64_t offset) {
  auto id = static_cast<std::uint32_t>(slabs_.size() * kSlotsPerSlab);
  Slab& slab = slabs_.emplace_back();
  slab.offset = offset;
  for (Slot& slot : slab.slots) slot.id = SlotId{id++};
  return slab;
}

void SlotPool::cut(Slab& slab, std::size_t width) {
  WidthLists& lists = lists_[width_class(width)];
  slab.width = width;
  slab.slot_count = slab.home ? 1 : static_cast<std::uint32_t>(plan_.max_width / width);
  for (Slot& slot : std::span(slab.slots).first(slab.slot_count)) lists.free.push_newest(slot, clock_.now());
  if (!slab.home) lists.idle.push_newest(slab, clock_.now());
}

void SlotPool::free_a_slot(std::size_t width, std::uint64_t spare_after) {
  if (unused_slabs_ > 0) {
    cut(add_slab(plan_.slab_offset(plan_.slabs - unused_slabs_--)), width);
    return;
  }
  // A slab is as old as its newest brick, so taking one never evicts a brick newer than the other choice.
  WidthLists& own = lists_[width_class(width)];
  const auto before = [&](const LruLink* a, const LruLink* b) {
    return a != nullptr && (b == nullptr || eviction_rank(*a, spare_after) < eviction_rank(*b, spare_after));
  };
  Slab* slab = nullptr;
  for (WidthLists& other : lists_) {
    Slab* candidate = &other == &own ? nullptr : other.idle.victim(spare_after);
    if (before(candidate, slab)) slab = candidate;
  }
  if (Slot* slot = own.evictable.victim(spare_after); before(slot, slab)) {
    evict(*slot);
    return;
  }
  invariant(slab != nullptr, "a slot is taken only when one is available");
  WidthLists& former = lists_[width_class(slab->width)];
  for (Slot& slot : std::span(slab->slots).first(slab->slot_count)) {
    evict(slot);
    former.free.remove(slot);
  }
  former.idle.remove(*slab);
  cut(*slab, width);
}

void SlotPool::evict(Slot& slot) {
  if (!slot.brick) return;
  index_.take(*slot.brick);
  slot.brick.reset();
  WidthLists& lists = lists_[width_class(slab_of(slot.id).width)];
  lists.evictable.remove(slot);
  lists.free.push_newest(slot, clock_.now());
  used_bytes_ -= bytes(slot.id);
  ++evictions_;
}

std::uint64_t SlotPool::check_invariants() const {
  std::uint64_t all_holds = 0;
  std::uint64_t used = 0;
  std::uint64_t filled = 0;
  std::uint64_t end = plan_.slab_bytes();
  std::array<std::array<std::size_t, 3>, kWidthClasses> listed{};
  for (const Slab& slab : slabs_) {
    auto& [free, evictable, idle] = listed[width_class(slab.width)];
    std::uint32_t held = 0;
    for (const Slot& slot : std::span(slab.slots).first(slab.slot_count)) {
      invariant(offset(slot.id) >= end, "slots do not overlap each other or the zero slot");
      invariant(slot.is_linked() == (slot.holds == 0), "a slot is listed unless it is held");
      invariant(slot.brick ? find(*slot.brick) == slot.id : slot.holds == 0, "a slot's brick is indexed");
      end = offset(slot.id) + bytes(slot.id);
      all_holds += slot.holds;
      filled += slot.brick ? 1 : 0;
      used += slot.brick ? bytes(slot.id) : 0;
      if (slot.holds > 0) {
        ++held;
      } else {
        ++(slot.brick ? evictable : free);
      }
    }
    invariant(held == slab.held_slots, "a slab counts its held slots");
    invariant(slab.is_linked() == (held == 0 && !slab.home), "a slab is idle unless it is held");
    idle += slab.is_linked() ? 1 : 0;
  }
  for (std::size_t i = 0; i < kWidthClasses; ++i) {
    const WidthLists& lists = lists_[i];
    invariant(listed[i] == std::array{lists.free.size(), lists.evictable.size(), lists.idle.size()},
              "slots and slabs are on their own width's lists");
  }
  invariant(end <= plan_.pool_bytes(), "slots lie inside the pool");
  invariant(used == used_bytes_ && filled == index_.size(), "the slot totals add up");
  return all_holds;
}

}  // namespace brickcache
