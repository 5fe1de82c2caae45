#include "cache/policy/tiers/ready_room.h"

namespace brickcache {

bool ReadyRoom::make_gap(std::uint64_t bytes, const std::function<std::uint64_t()>& free_one) {
  while (!has_gap(bytes)) {
    const std::uint64_t freed_bytes = free_one();
    if (freed_bytes == 0) return false;
    missed_bytes_ = std::max(missed_bytes_, ready_bytes_) + freed_bytes;
  }
  return true;
}

std::uint64_t ReadyRoom::wanted_bytes(bool streaming) const {
  constexpr std::uint64_t kLeadBytes = 96 * kMiB;  // So much more is made ready than has been used.
  if (streaming) return pool_.high_water_bytes();
  return std::max(missed_bytes_, pool_.high_water_bytes() + std::min(kLeadBytes, plan_.segment_bytes / 2));
}

}  // namespace brickcache
