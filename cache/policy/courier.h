// Takes a request that has been admitted to its answer, and ends one that is refused.
//
// Invariant: nothing that waits for a slot holds anything. When a brick is ready and every slot is held, its
// batch steps back to the queue: it gives up its blocks and, if it is all-or-nothing, the slots that it has
// gathered. So only clients' leases can keep a request waiting, and for a term a `Reservation`.
#pragma once

#include "cache/policy/batches.h"
#include "cache/policy/counters.h"
#include "cache/policy/deriver.h"
#include "cache/policy/device_reads.h"
#include "cache/policy/loans.h"

namespace brickcache {

/// The parts of the policy. Lists in the later ones point into the batches.
struct PolicyParts {
  explicit PolicyParts(const MemoryPlan& memory_plan) : plan(memory_plan) {}
  PolicyParts(const PolicyParts&) = delete;
  PolicyParts& operator=(const PolicyParts&) = delete;

  // The loader's lists also point into the deriver's tasks, which go first.
  ~PolicyParts() { loader.forget_waiters(); }

  /// True if a lease of the brick would take a slot that is kept for another batch.
  bool is_kept_from(const Reservation::Claim& claim, const NodeKey& brick) const {
    const std::uint64_t kept = reservation.kept_from(claim);
    if (kept == 0) return false;
    const auto slot = slots.find(brick);
    return (!slot || slots.holds(*slot) == 0) &&
           slots.available(claim.width) <= kept + accounts.loading_leases(claim.width);
  }

  MemoryPlan plan;
  SlotPool slots{plan.slots};
  Accounts accounts{plan.quota_bytes, slots};
  Batches batches{plan};
  Reservation reservation{slots, accounts.leases()};
  HostTier host{plan};
  DeviceTier device{plan, host.packed};
  DeviceReads device_reads{plan, host, device};
  Loans loans{plan, host, device};
  Shipper shipper{plan, host, device};
  Loader loader{plan, slots, host, shipper};
  Deriver deriver{plan, loader, host.blocks};
  TimePoint now;
};

class Courier {
 public:
  explicit Courier(PolicyParts& parts) : parts_(parts) {}

  /// For a queued request that is zero or has no visible value, which needs no slot and no read.
  bool answer_if_known(Request& request);

  /// True if the request now waits for its level to be derived.
  bool wait_if_underived(Request& request);

  /// Grants a queued request with nothing but its range.
  void skip(Request& request);

  /// False if the brick was resident, and so no load has started.
  bool start(Request& request);

  /// For a request that borrows a tile. False if the device does not take it now.
  bool start_on_device(Request& request);

  /// Passes on what the loader, the tiles and the deriver have finished.
  void deliver();

  void step_back(OpenBatch& batch);

  /// With the rest of its batch, if that is all or nothing.
  void fail(Request& request, const SharedError& error);
  void fail_open(OpenBatch& batch, const SharedError& error);

  /// True if anything has been given up or queued since the last call, so admission should look again.
  bool take_news() { return std::exchange(news_, false); }

  std::size_t promoting() const { return promoting_; }
  const CacheCounters& counters() const { return counters_; }

  /// Returns how many slots gathered requests hold.
  std::size_t check_invariants() const;

 private:
  using State = Request::State;

  void receive(const Arrival& arrival);
  void receive(const TileArrival& arrival);
  void receive(const DeviceReads::Arrived& arrival);
  void begin_loading(Request& request);
  static Loans::Loan loan_for(const Request& request);
  void lend(Request& request, SealChange place, const VoxelBox& array, bool damaged);
  void stop_loading(Request& request);
  void queue_again(Request& request);
  void fulfil(Request& request, std::optional<SlotId> slot, bool zero);
  void grant(Request& request, std::optional<SlotId> slot, bool zero);
  void withdraw(Request& request);
  void refuse(Request& request, const SharedError& error);

  PolicyParts& parts_;
  CacheCounters counters_;
  std::size_t promoting_ = 0;
  bool news_ = false;
};

}  // namespace brickcache
