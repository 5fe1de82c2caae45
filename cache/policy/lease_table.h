// Who holds which slot. A lease id is an entry's index and its generation, so an id that has been
// released never names a later lease.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "cache/model/keys.h"

namespace brickcache {

class LeaseTable {
 public:
  struct Held {
    SlotId slot{};
    LeaseId next = LeaseId::none;  ///< Another lease, which ends with this one.
  };

  LeaseId add(ClientId owner, Held held);

  /// Empty if the id is not a live lease of this owner.
  std::optional<Held> remove(ClientId owner, LeaseId id);

  std::vector<std::pair<LeaseId, SlotId>> owned_by(ClientId owner) const;

  /// How many leases there have ever been.
  std::uint64_t granted() const { return granted_; }

  /// How many live leases each slot has, of those that came after so many.
  std::map<SlotId, std::uint32_t> counts_from(std::uint64_t first) const;

  std::size_t size() const { return entries_.size() - free_.size(); }

 private:
  struct Entry {
    std::optional<ClientId> owner;
    Held held;
    std::uint32_t generation = 0;
    std::uint64_t number = 0;
  };

  LeaseId id_of(std::uint32_t index) const;

  std::vector<Entry> entries_;
  std::vector<std::uint32_t> free_;
  std::uint64_t granted_ = 0;
};

}  // namespace brickcache
