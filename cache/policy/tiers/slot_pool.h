// Which brick is in which slot, and which slot goes next.
//
// Invariants:
// - A slot is free, held or evictable. A held slot keeps its brick and its place.
// - A slab is one widest slot, or two, four or eight narrower ones. While none of its slots is held it is
//   idle, and another width may take it.
// - Each width also has a home slot that no other width can take. So leases of one width, however they
//   are scattered over the slabs, never shut another width out.
#pragma once

#include <array>
#include <deque>
#include <optional>

#include "cache/model/brick_map.h"
#include "cache/model/memory_plan.h"
#include "cache/policy/tiers/lru_list.h"

namespace brickcache {

class SlotPool {
 public:
  explicit SlotPool(const SlotPlan& plan);

  std::optional<SlotId> find(const NodeKey& brick) const;

  /// How many more slots of this width could be held now.
  std::uint64_t available(std::size_t width) const;

  /// How many of those are free, and whether the next to be evicted has been used lately.
  std::uint64_t vacant(std::size_t width) const;
  bool has_stale(std::size_t width);

  /// A slot for `brick`, held once. Evicts what was used longest ago if none is free: a brick of this
  /// width, or an idle slab of another. Requires `available(width) > 0`.
  SlotId take(const NodeKey& brick, std::size_t width, bool for_scan = false);

  void hold(SlotId id, bool for_scan = false);
  void let_go(SlotId id);
  std::uint32_t holds(SlotId id) const;

  /// Lets go of a slot whose copy failed, and forgets its brick. Nobody else may hold it.
  void discard(SlotId id);

  /// Evicts the chosen levels' bricks. Returns how many stay, because they are held.
  std::uint64_t evict_all(const LevelFilter& chosen);

  template <class Visit>
  void for_each_brick(Visit visit) const {
    for (const Slab& slab : slabs_) {
      for (std::uint32_t i = 0; i < slab.slot_count; ++i) {
        if (const auto& brick = slab.slots[i].brick) visit(*brick);
      }
    }
  }

  std::uint64_t offset(SlotId id) const;
  std::uint64_t bytes(SlotId id) const;
  std::size_t width(SlotId id) const { return slab_of(id).width; }

  LruClock& clock() { return clock_; }
  std::uint64_t bricks() const { return index_.size(); }
  std::uint64_t used_bytes() const { return used_bytes_; }
  std::uint64_t evictions() const { return evictions_; }

  /// Recomputes every total and list. Returns the sum of all holds.
  std::uint64_t check_invariants() const;

 private:
  static constexpr std::uint32_t kSlotsPerSlab = 8;

  struct Slot : LruLink {
    SlotId id{};
    std::uint32_t holds = 0;
    std::optional<NodeKey> brick;
  };

  struct Slab : LruLink {
    std::uint64_t offset = 0;
    std::size_t width = 0;
    std::uint32_t slot_count = 0;
    std::uint32_t held_slots = 0;
    bool home = false;
    std::array<Slot, kSlotsPerSlab> slots;
  };

  struct WidthLists {
    LruList<Slot> free;
    LruList<Slot> evictable;
    LruList<Slab> idle;
  };

  Slab& slab_of(SlotId id) { return slabs_[static_cast<std::uint32_t>(id) / kSlotsPerSlab]; }
  const Slab& slab_of(SlotId id) const { return slabs_[static_cast<std::uint32_t>(id) / kSlotsPerSlab]; }
  static std::size_t place_of(SlotId id) { return static_cast<std::uint32_t>(id) % kSlotsPerSlab; }

  Slab& add_slab(std::uint64_t offset);
  void cut(Slab& slab, std::size_t width);
  void free_a_slot(std::size_t width, std::uint64_t spare_after);
  void evict(Slot& slot);

  SlotPlan plan_;
  std::deque<Slab> slabs_;  // Grows as slabs are first used.
  std::uint64_t unused_slabs_;
  std::array<WidthLists, kWidthClasses> lists_;
  BrickMap<SlotId> index_;
  LruClock clock_;
  std::uint64_t used_bytes_ = 0;
  std::uint64_t evictions_ = 0;
};

}  // namespace brickcache
