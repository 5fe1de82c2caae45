// Gives an all-or-nothing batch its turn when smaller ones keep taking the slots that it waits for.
//
// Slots are kept for it only if the leases that overtook it are all that stands in its way, and only for a
// term. Leases that outlast the term are no longer waited for, and the next term is twice as long. So a
// client that hoards leases cannot have others held up, and one that needs a brick before it lets go soon
// gets it.
#pragma once

#include <chrono>
#include <optional>

#include "cache/policy/lease_table.h"
#include "cache/policy/tiers/slot_pool.h"

namespace brickcache {

class Reservation {
 public:
  /// What each waiting batch keeps. It must not move.
  struct Claim {
    Priority priority = 0;
    std::size_t width = 1;
    std::uint64_t slots = 0;  ///< That it still lacks.
    std::optional<std::uint64_t> first_overtaker{};
    TimePoint next_look{};
    std::chrono::milliseconds term{500};
  };

  Reservation(const SlotPool& slots, const LeaseTable& leases) : slots_(slots), leases_(leases) {}

  /// Call it whenever the batch finds too few slots.
  void note_waiting(Claim& claim, TimePoint now);
  void withdraw(const Claim& claim);

  /// True if a term has just ended.
  bool end_if_due(TimePoint now);
  std::optional<TimePoint> deadline() const;

  /// How many of the available slots this one must leave alone.
  std::uint64_t kept_from(const Claim& other) const;

 private:
  bool only_overtakers_hinder(const Claim& claim) const;

  const SlotPool& slots_;
  const LeaseTable& leases_;
  Claim* holder_ = nullptr;
  TimePoint until_;
};

}  // namespace brickcache
