// Leases the resident bricks of a read, all under one id. It never waits, so it needs none of a batch's
// states: a training loop asks for a thousand bricks at a time, and each costs little more than finding it.
#pragma once

#include "cache/policy/courier.h"

namespace brickcache {

class LookUps {
 public:
  struct Wanted {
    const Level* level = nullptr;
    BrickBox bricks;
  };

  struct Found {
    LeaseId lease = LeaseId::none;
    std::vector<std::uint64_t> offsets;  ///< Box by box. `kNotInSlot` for a brick that is not granted.
    bool crowded = false;                ///< One of those is resident.
  };

  explicit LookUps(PolicyParts& parts) : parts_(parts) {}

  /// A slot that is wanted twice is charged once. Throws if the boxes are too large.
  Found find(ClientId client, std::span<const Wanted> boxes);

  void add_to(CacheCounters& counters) const;

 private:
  std::uint64_t offset_of(Accounts::Account& account, const Level& level, NodeId brick, Found& found);

  PolicyParts& parts_;
  std::vector<bool> taken_;  // By slot, within one call.
  std::vector<SlotId> slots_taken_;
  bool any_copying_ = false;
  TierCounters counters_;
  std::uint64_t zero_bricks_ = 0;
};

}  // namespace brickcache
