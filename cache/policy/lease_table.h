// Who holds which slot. A lease id is an entry's index and its generation, so an id that has been
// released never names a later lease.
#pragma once

#include <optional>
#include <vector>

#include "cache/policy/keys.h"

namespace brickcache {

class LeaseTable {
 public:
  LeaseId add(ClientId owner, SlotId slot);

  /// Empty if the id is not a live lease of this owner.
  std::optional<SlotId> remove(ClientId owner, LeaseId id);

  std::vector<std::pair<LeaseId, SlotId>> owned_by(ClientId owner) const;
  std::size_t size() const { return entries_.size() - free_.size(); }

 private:
  struct Entry {
    std::optional<ClientId> owner;
    SlotId slot{};
    std::uint32_t generation = 0;
  };

  LeaseId id_of(std::uint32_t index) const;

  std::vector<Entry> entries_;
  std::vector<std::uint32_t> free_;
};

}  // namespace brickcache
