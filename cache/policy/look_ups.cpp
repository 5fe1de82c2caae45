#include "cache/policy/look_ups.h"

#include <fmt/format.h>

namespace brickcache {

LookUps::Found LookUps::find(ClientId client, std::span<const Wanted> boxes) {
  std::size_t count = 0;
  for (const Wanted& box : boxes) {
    if ((box.bricks & NodeId::kAllBricks) != box.bricks)
      throw Error(ErrorCode::bad_request, "there are no bricks at " + to_string(box.bricks));
    count += static_cast<std::size_t>(box.bricks.count());
    if (count > kMaxBatchBricks)
      throw Error(ErrorCode::over_limit, fmt::format("one look-up may name {} bricks", kMaxBatchBricks));
  }
  Accounts::Account& account = parts_.accounts.at(client);
  any_copying_ = parts_.loader.copying_bricks() > 0;
  Found found;
  found.offsets.reserve(count);
  for (const Wanted& box : boxes) {
    if (box.bricks.empty()) continue;
    box.bricks.for_each([&](BrickCoord at) {
      found.offsets.push_back(offset_of(account, *box.level, NodeId::of_brick(at), found));
    });
  }
  counters_.hits += slots_taken_.size();
  for (const SlotId slot : slots_taken_) taken_[static_cast<std::size_t>(slot)] = false;
  slots_taken_.clear();
  return found;
}

std::uint64_t LookUps::offset_of(Accounts::Account& account, const Level& level, NodeId brick, Found& found) {
  const NodeKey key{level.id, brick};
  const std::optional<SlotId> slot = parts_.slots.find(key);
  if (!slot || (any_copying_ && parts_.loader.copying(key))) {
    const bool zero = level.known_zero(brick);
    ++(zero ? zero_bricks_ : counters_.misses);
    return zero ? kZeroSlotOffset : kNotInSlot;
  }
  const auto number = static_cast<std::size_t>(*slot);
  if (number >= taken_.size()) taken_.resize(2 * number + 1);
  if (!taken_[number]) {
    const std::size_t width = level.layout.width();
    const std::uint64_t bytes = parts_.plan.slots.slot_bytes(width);
    if (account.charged_bytes + bytes > parts_.plan.quota_bytes ||
        parts_.is_kept_from({kDefaultPriority, width}, key)) {
      found.crowded = true;
      return kNotInSlot;
    }
    parts_.slots.hold(*slot);
    account.charged_bytes += bytes;
    found.lease = parts_.accounts.lease(account, *slot, found.lease);
    taken_[number] = true;
    slots_taken_.push_back(*slot);
  }
  return parts_.slots.offset(*slot);
}

void LookUps::add_to(CacheCounters& counters) const {
  counters.gpu.hits += counters_.hits;
  counters.gpu.misses += counters_.misses;
  counters.zero_bricks += zero_bricks_;
}

}  // namespace brickcache
