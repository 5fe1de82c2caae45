#include "cache/policy/tiers/block_placer.h"

#include <algorithm>

#include "cache/model/packed_format.h"
#include "proto/sweep.h"

namespace brickcache {
namespace {

// Of the pool: what clients used last stays plain, since unpacking takes milliseconds.
constexpr std::uint64_t kPlainShare = 4;

// Of the pool: a patient scan evicts nothing while it has this much under way, and a promotion takes no more.
constexpr std::uint64_t kPatientShare = 16;

// So much more is made ready than has been used.
constexpr std::uint64_t kLeadBytes = 96 * kMiB;

}  // namespace

Manner BlockPlacer::Unplaced::manner() const {
  Manner all = wants.begin()->second;
  for (const auto& [brick, each] : wants) all.merge(each);
  return all;
}

BlockPlacer::Unplaced* BlockPlacer::find(const NodeKey& key) {
  const auto demand = demands_.find(key.level);
  if (demand == demands_.end()) return nullptr;
  const auto found = demand->second.unplaced.find(key.node);
  return found == demand->second.unplaced.end() ? nullptr : &found->second;
}

void BlockPlacer::want(const SharedLevel& level, NodeId brick, const Manner& manner) {
  if (blocks_.want(level, brick, manner)) return;
  const NodeKey key{level->id, level->layout.block_of(brick)};
  Demand& demand = demands_[level->id];
  demand.level = level;
  Unplaced& unplaced = demand.unplaced[key.node];
  if (unplaced.wants.empty()) packed_.touch(key);
  unplaced.key = key;
  unplaced.wants.insert_or_assign(unplaced.wants.end(), brick, manner);
  take_back(unplaced);
  demand.queue.promote(unplaced, manner.urgency);
}

void BlockPlacer::unwant(const Level& level, NodeId brick) {
  if (blocks_.unwant(level, brick)) return;
  Unplaced& unplaced = demands_.at(level.id).unplaced.at(level.layout.block_of(brick));
  unplaced.wants.erase(brick);
  if (unplaced.wants.empty()) forget(unplaced);
}

void BlockPlacer::forget(Unplaced& unplaced) {
  const NodeKey key = unplaced.key;
  Demand& demand = demands_.at(key.level);
  (unplaced.to_send ? to_send_ : demand.queue).remove(unplaced);
  demand.unplaced.erase(key.node);
  if (demand.unplaced.empty()) demands_.erase(key.level);
}

void BlockPlacer::place_all(std::vector<SettledBrick>& settled) {
  gathering_.reset();
  std::uint64_t kept_bytes = tiles_.largest_job_bytes();
  for (auto& [id, demand] : demands_) {
    demand.passed_over = false;
    kept_bytes = std::max(kept_bytes, demand.level->layout.large_job_bytes());
  }
  // Or blocks could fill the pool, and then wait for a chunk that can only be decoded there.
  for (const auto& [id, holding] : blocks_.holdings())
    kept_bytes = std::max(kept_bytes, holding.level->layout.large_job_bytes());
  pool_.keep_from_blocks(kept_bytes);
  while (place_most_urgent(settled) != Outcome::must_wait) {
  }
}

BlockTier::Holding BlockPlacer::holding_of(const Level& level) const {
  const auto found = blocks_.holdings().find(level.id);
  return found == blocks_.holdings().end() ? BlockTier::Holding() : found->second;
}

std::uint64_t BlockPlacer::held_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [id, holding] : blocks_.holdings()) bytes += holding.bytes;
  return bytes;
}

bool BlockPlacer::within_share(const Level& level, std::uint64_t bytes) const {
  return held_bytes() + bytes <= file_share(plan_.pool.bytes()) ||
         std::ranges::none_of(blocks_.holdings(),
                              [&](const auto& each) { return each.second.level->file == level.file; });
}

/// Strictly in order: small blocks that passed a large one could keep it out for ever.
BlockPlacer::Outcome BlockPlacer::place_most_urgent(std::vector<SettledBrick>& settled) {
  Demand* best = nullptr;
  for (auto& [id, demand] : demands_) {
    if (demand.queue.empty() || demand.passed_over ||
        (best != nullptr && best->queue.front_urgency() < demand.queue.front_urgency()))
      continue;
    const NodeKey& key = demand.queue.front().key;
    if (packed_.busy(key)) continue;
    const std::uint64_t bytes = demand.level->layout.block(key.node).bytes;
    if (within_share(*demand.level, bytes)) {
      best = &demand;
    } else if (!is_stalled(*demand.level) && take_from_stalled(bytes)) {
      return Outcome::try_again;
    }
  }
  if (best == nullptr) return Outcome::must_wait;
  Unplaced& unplaced = best->queue.front();
  const Manner manner = unplaced.manner();
  if (serve_packed(*best, unplaced, manner, settled)) return Outcome::done;
  const Outcome outcome = place(best->level, unplaced, manner);
  if (outcome == Outcome::pass_over) best->passed_over = true;
  if (outcome == Outcome::done) forget(unplaced);
  return outcome;
}

/// Memory that has never been used is slow to touch and not pinned. So a stream to the slots takes the room
/// of the blocks that it has done with, and waits for more of those once it has enough under way.
bool BlockPlacer::should_wait_for_own_blocks(const Level& level, std::uint64_t bytes, const Manner& manner) {
  const BlockTier::Holding holding = holding_of(level);
  if (manner.promotion) return holding.pins == 0 && held_bytes() > plan_.pool.bytes() / kPatientShare;
  if (!manner.bulk || !manner.for_slot || ready_bytes_ >= plan_.pool.bytes() ||
      level.layout.blocks_filled_together(plan_) > 1)
    return false;
  while (!pool_.has_gap_before(ready_bytes_, bytes)) {
    BlockTier::Block* streamed = blocks_.take_idle(BlockTier::Idle::streamed, manner.scan);
    if (streamed == nullptr) return holding.pins == 0 && holding.bytes >= plan_.pool.segment_bytes / 2;
    missed_bytes_ = std::max(missed_bytes_, ready_bytes_) + streamed->layout.bytes;
    blocks_.erase(*streamed);
  }
  return false;
}

std::uint64_t BlockPlacer::wanted_ready_bytes(bool streaming) const {
  if (streaming) return pool_.high_water_bytes();
  return std::max(missed_bytes_,
                  pool_.high_water_bytes() + std::min(kLeadBytes, plan_.pool.segment_bytes / 2));
}

BlockPlacer::Outcome BlockPlacer::place(const SharedLevel& level, Unplaced& unplaced, const Manner& manner) {
  const NodeKey key = unplaced.key;
  const std::uint64_t bytes = level->layout.block(key.node).bytes;
  if (should_wait_for_own_blocks(*level, bytes, manner)) return Outcome::pass_over;
  // A stream over packed blocks is patient too, or it would evict those that it has yet to come to.
  const bool patient = manner.stocking || (manner.bulk && packed_.has(key));
  const std::uint64_t together = packed_.has(key) ? 1 : level->layout.blocks_filled_together(plan_);
  // So many fit only if they lie edge to edge, with no packed block between them.
  const std::uint64_t cell_bytes = level->layout.first_block().bytes;
  const bool crowded = together > 1 && together > plan_.pool.bytes() / 2 / cell_bytes;
  if (!crowded && !make_room(bytes, patient, manner.scan) && patient) {
    if (packed_.packing() > 0) {
      if (together > 1) gathering_ = key.level;
      return Outcome::must_wait;
    }
    // Held blocks are no room on its way if they wait for this one: to be derived from, or to be filled.
    const BlockTier::Holding holding = holding_of(*level);
    if (holding.pins == 0 && together == 1 && holding.bytes > plan_.pool.bytes() / kPatientShare)
      return Outcome::pass_over;
  }

  BlockTier::Block& block = blocks_.add(key);
  const bool is_packed = packed_.has(key);
  const BlockContents* copy = is_packed ? packed_.unpack(key, block, manner.scan) : nullptr;
  if (is_packed ? copy != nullptr
                : (crowded && pool_.place_in_cell(block, bytes, cell_bytes, manner.scan)) ||
                      pool_.place(block, bytes, manner.scan)) {
    blocks_.start(block, level, copy, unplaced.wants);
    return Outcome::done;
  }
  blocks_.erase(block);
  // With no other block held, the packed copy itself may be all that is in the way.
  if (is_packed && packed_.packing() + packed_.sending() == 0 && blocks_.holdings().empty()) {
    packed_.drop(key);
    return Outcome::try_again;
  }
  if (is_stalled(*level)) return Outcome::pass_over;
  return take_from_stalled(bytes) ? Outcome::try_again : Outcome::must_wait;
}

/// Drops plain copies and starts to pack, until there is room or no more can be done for now.
bool BlockPlacer::make_room(std::uint64_t bytes, bool patient, bool for_scan) {
  using enum BlockTier::Idle;
  // A second block's room is kept, for packed blocks to move to and for one to be unpacked in.
  const auto has_room = [&] { return pool_.has_room_for_two(bytes); };
  const auto take = [&](BlockTier::Idle kind) {
    const bool enough =
        has_room() || (!patient && blocks_.packable_bytes() <= plan_.pool.bytes() / kPlainShare);
    return enough ? nullptr : blocks_.take_idle(kind, for_scan);
  };
  while (BlockTier::Block* block = take(has_packed_copy)) {
    if (packed_.has(block->key)) {
      blocks_.erase(*block);
    } else {
      blocks_.list_idle(*block);  // Its copy has been evicted since.
    }
  }
  while (BlockTier::Block* block = packed_.packing() < plan_.packers() ? take(worth_packing) : nullptr) {
    packed_.pack(static_cast<const BlockContents&>(*block), *block, for_scan);
    blocks_.erase(*block);
  }
  return has_room();
}

/// Sends one block of a stalled file back to wait for a place. False if there is none, or if the files that
/// are not stalled have half of the pool already.
bool BlockPlacer::take_from_stalled(std::uint64_t wanted_bytes) {
  if (tiles_.shares().stalled_files().empty()) return false;
  std::uint64_t others_bytes = 0;
  for (const auto& [id, holding] : blocks_.holdings())
    others_bytes += is_stalled(*holding.level) ? 0 : holding.bytes;
  if (others_bytes > 0 && others_bytes + wanted_bytes > plan_.pool.bytes() / 2) return false;
  const auto [level, wants] = blocks_.give_way();
  for (const auto& [brick, manner] : wants) want(level, brick, manner);
  if (!wants.empty()) demands_.at(level->id).passed_over = true;
  return level != nullptr;
}

void BlockPlacer::finish_packing(JobId id, PackedSizes sizes) {
  const PackedTier::Finished finished = packed_.finish(id, std::move(sizes));
  if (finished.refused != nullptr) {
    const NodeKey key = finished.refused->key;
    blocks_.take_back(*finished.refused, *finished.extent);
    packed_.drop(key);
    if (Unplaced* unplaced = find(key)) {
      for (const auto& [brick, manner] : unplaced->wants)
        blocks_.want(demands_.at(key.level).level, brick, manner);
      forget(*unplaced);
    }
  }
  const auto is_packed = [](const Extent& extent) { return extent.kind == Extent::Kind::packed_block; };
  while (packed_.record_bytes() > plan_.packed_record_bytes && pool_.evict_first(is_packed)) {
  }
  if (finished.unpacked) blocks_.finish_unpacking(*finished.unpacked);
}

void BlockPlacer::packed_copy_evicted(const NodeKey& key) {
  packed_.drop(key);
  if (Unplaced* unplaced = find(key)) take_back(*unplaced);
}

/// False if the block has to be plain for these wants.
bool BlockPlacer::serve_packed(Demand& demand, Unplaced& unplaced, const Manner& manner,
                               std::vector<SettledBrick>& settled) {
  const PackedBlock* packed = packed_.find(unplaced.key);
  if (packed == nullptr) return false;
  const BlockContents& contents = packed->contents;
  if (!std::ranges::all_of(unplaced.wants,
                           [&](const auto& want) { return contents.has(want.first.coord()); }))
    return false;
  if (manner.stocking) {
    // They are on the host already. Their loads end as soon as they hear of it.
    report_packed(unplaced, settled);
    demand.queue.remove(unplaced);
    return true;
  }
  const bool send = plan_.budgets.device_unpacks && sending_allowed_ && unplaced.may_send && manner.bulk &&
                    manner.for_slot &&
                    2 * std::ssize(unplaced.wants) >
                        std::ranges::count_if(contents.bricks, &BlockContents::Brick::nonzero) &&
                    staging_to_unpack(contents.layout.bytes, packed->bytes) <= plan_.staging_bytes;
  if (!send) return false;
  demand.queue.remove(unplaced);
  to_send_.put(unplaced, manner.urgency);
  unplaced.to_send = true;
  return true;
}

void BlockPlacer::report_packed(const Unplaced& unplaced, std::vector<SettledBrick>& settled) {
  const BlockContents& contents = packed_.find(unplaced.key)->contents;
  for (const auto& [brick, manner] : unplaced.wants) {
    const BlockContents::Brick& state = contents.bricks[contents.layout.bricks.index_of(brick.coord())];
    settled.push_back({{unplaced.key.level, brick}, nullptr, !state.nonzero, state.range});
  }
  blocks_.counters().hits += unplaced.wants.size();
}

/// Into its level's queue, to be decided on afresh.
void BlockPlacer::take_back(Unplaced& unplaced) {
  if (!std::exchange(unplaced.to_send, false)) return;
  const Urgency urgency = unplaced.place.urgency;
  to_send_.remove(unplaced);
  demands_.at(unplaced.key.level).queue.put(unplaced, urgency);
}

void BlockPlacer::refuse_to_send() {
  to_send_.front().may_send = false;
  take_back(to_send_.front());
}

void BlockPlacer::allow_sending(bool allowed) {
  sending_allowed_ = allowed;
  while (!allowed && !to_send_.empty()) take_back(to_send_.front());
}

BlockToSend BlockPlacer::next_to_send() const {
  if (to_send_.empty()) return {};
  return {packed_.find(to_send_.front().key), to_send_.front_urgency(), to_send_.front().wants.size()};
}

std::vector<SettledBrick> BlockPlacer::begin_sending() {
  Unplaced& unplaced = to_send_.front();
  std::vector<SettledBrick> settled;
  report_packed(unplaced, settled);
  packed_.begin_sending(unplaced.key, unplaced.manner().scan);
  forget(unplaced);
  return settled;
}

std::size_t BlockPlacer::check_invariants() const {
  std::size_t wanted = 0;
  std::size_t to_send = 0;
  for (const auto& [id, demand] : demands_) {
    std::size_t queued = 0;
    for (const auto& [node, unplaced] : demand.unplaced) {
      invariant(!unplaced.to_send || packed_.find(unplaced.key) != nullptr, "a block to send is packed");
      wanted += unplaced.wants.size();
      ++(unplaced.to_send ? to_send : queued);
    }
    invariant(!demand.unplaced.empty() && demand.queue.size() == queued, "a level's unplaced blocks add up");
  }
  invariant(to_send == to_send_.size() && (to_send == 0 || sending_allowed_), "the blocks to send add up");
  return wanted;
}

}  // namespace brickcache
