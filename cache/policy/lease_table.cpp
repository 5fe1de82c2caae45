#include "cache/policy/lease_table.h"

namespace brickcache {

// The index counts from 1 in an id, so that none is `LeaseId::none`.
LeaseId LeaseTable::id_of(std::uint32_t index) const {
  return LeaseId{std::uint64_t{entries_[index].generation} << 32 | (index + 1)};
}

LeaseId LeaseTable::add(ClientId owner, Held held) {
  if (free_.empty()) {
    free_.push_back(static_cast<std::uint32_t>(entries_.size()));
    entries_.emplace_back();
  }
  const std::uint32_t index = free_.back();
  free_.pop_back();
  entries_[index] = {owner, held, entries_[index].generation + 1, granted_++};
  return id_of(index);
}

std::optional<LeaseTable::Held> LeaseTable::remove(ClientId owner, LeaseId id) {
  const std::uint32_t index = static_cast<std::uint32_t>(id) - 1;
  if (index >= entries_.size() || entries_[index].owner != owner || id_of(index) != id) return std::nullopt;
  entries_[index].owner.reset();
  free_.push_back(index);
  return entries_[index].held;
}

std::vector<std::pair<LeaseId, SlotId>> LeaseTable::owned_by(ClientId owner) const {
  std::vector<std::pair<LeaseId, SlotId>> leases;
  for (std::uint32_t index = 0; index < entries_.size(); ++index) {
    if (entries_[index].owner == owner) leases.emplace_back(id_of(index), entries_[index].held.slot);
  }
  return leases;
}

std::map<SlotId, std::uint32_t> LeaseTable::counts_from(std::uint64_t first) const {
  std::map<SlotId, std::uint32_t> counts;
  for (const Entry& entry : entries_) {
    if (entry.owner && entry.number >= first) ++counts[entry.held.slot];
  }
  return counts;
}

}  // namespace brickcache
