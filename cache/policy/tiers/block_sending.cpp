// The block tier's part that serves bricks from a packed block without unpacking it on the host.
#include <algorithm>

#include "cache/model/packed_format.h"
#include "cache/policy/tiers/block_tier.h"

namespace brickcache {

/// False if the block has to be plain for these wants.
bool BlockTier::serve_packed(Demand& demand, Unplaced& unplaced, const Manner& manner,
                             std::vector<SettledBrick>& settled) {
  const PackedBlock* packed = packed_.find(unplaced.key);
  if (packed == nullptr) return false;
  const BlockContents& contents = packed->contents;
  const bool complete = std::ranges::all_of(unplaced.wants, [&](const auto& want) {
    return contents.bricks[contents.layout.bricks.index_of(want.first.coord())].missing_pieces == 0;
  });
  if (!complete) return false;
  if (manner.stocking) {
    // They are on the host already. Their loads end as soon as they hear of it.
    report_packed(unplaced, settled);
    demand.queue.remove(unplaced);
    return true;
  }
  const bool send =
      plan_.budgets.device_unpacks && sending_allowed_ && unplaced.may_send && manner.bulk &&
      manner.for_slot &&
      2 * std::ssize(unplaced.wants) > std::ranges::count_if(contents.bricks, &Brick::nonzero) &&
      staging_to_unpack(contents.layout.bytes, packed->bytes) <= plan_.staging_bytes;
  if (!send) return false;
  demand.queue.remove(unplaced);
  to_send_.put(unplaced, manner.urgency);
  unplaced.to_send = true;
  return true;
}

void BlockTier::report_packed(const Unplaced& unplaced, std::vector<SettledBrick>& settled) {
  const BlockContents& contents = packed_.find(unplaced.key)->contents;
  for (const auto& [brick, manner] : unplaced.wants) {
    const Brick& state = contents.bricks[contents.layout.bricks.index_of(brick.coord())];
    settled.push_back({{unplaced.key.level, brick}, nullptr, !state.nonzero, state.range});
  }
  counters_.hits += unplaced.wants.size();
}

/// Into its level's queue, to be decided on afresh.
void BlockTier::take_back(Unplaced& unplaced) {
  if (!std::exchange(unplaced.to_send, false)) return;
  const Urgency urgency = unplaced.place.urgency;
  to_send_.remove(unplaced);
  demands_.at(unplaced.key.level).queue.put(unplaced, urgency);
}

void BlockTier::keep_on_host(Unplaced& unplaced) {
  unplaced.may_send = false;
  take_back(unplaced);
}

void BlockTier::allow_sending(bool allowed) {
  sending_allowed_ = allowed;
  while (!allowed && !to_send_.empty()) take_back(to_send_.front());
}

BlockToSend BlockTier::next_to_send() const {
  if (to_send_.empty()) return {};
  return {packed_.find(to_send_.front().key), to_send_.front_urgency(), to_send_.front().wants.size()};
}

std::vector<SettledBrick> BlockTier::begin_sending() {
  Unplaced& unplaced = to_send_.front();
  std::vector<SettledBrick> settled;
  report_packed(unplaced, settled);
  packed_.begin_sending(unplaced.key, unplaced.manner().sweep);
  forget(unplaced);
  return settled;
}

}  // namespace brickcache
