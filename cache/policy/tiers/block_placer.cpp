#include "cache/policy/tiers/block_placer.h"

#include <algorithm>

#include "proto/sweep.h"

namespace brickcache {
namespace {

// Of the pool: a stream evicts no packed tile while it has this much under way, and a promotion takes no
// more.
constexpr std::uint64_t kPatientShare = 16;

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
  unplaced.key = key;
  unplaced.wants.insert_or_assign(unplaced.wants.end(), brick, manner);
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
  demand.queue.remove(unplaced);
  demand.unplaced.erase(key.node);
  if (demand.unplaced.empty()) demands_.erase(key.level);
}

void BlockPlacer::place_all() {
  std::uint64_t kept_bytes = tiles_.largest_job_bytes();
  for (auto& [id, demand] : demands_) {
    demand.passed_over = false;
    kept_bytes = std::max(kept_bytes, demand.level->layout.large_job_bytes());
  }
  // Or blocks could fill the pool, and then wait for a chunk that can only be decoded there.
  for (const auto& [id, holding] : blocks_.holdings())
    kept_bytes = std::max(kept_bytes, holding.level->layout.large_job_bytes());
  pool_.keep_from_blocks(kept_bytes);
  short_of_room_ = false;
  while (place_most_urgent() != Outcome::must_wait) {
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
BlockPlacer::Outcome BlockPlacer::place_most_urgent() {
  Demand* best = nullptr;
  for (auto& [id, demand] : demands_) {
    if (demand.queue.empty() || demand.passed_over ||
        (best != nullptr && best->queue.front_urgency() < demand.queue.front_urgency()))
      continue;
    const NodeKey& key = demand.queue.front().key;
    const std::uint64_t bytes = demand.level->layout.block(key.node).bytes;
    if (within_share(*demand.level, bytes)) {
      best = &demand;
    } else if (!is_stalled(*demand.level) && take_from_stalled(bytes)) {
      return Outcome::try_again;
    }
  }
  if (best == nullptr) return Outcome::must_wait;
  Unplaced& unplaced = best->queue.front();
  const Outcome outcome = place(best->level, unplaced, unplaced.manner());
  if (outcome == Outcome::pass_over) best->passed_over = true;
  if (outcome == Outcome::done) forget(unplaced);
  return outcome;
}

/// A stream to the slots takes the room of the blocks that it has done with, and waits for more of those once
/// it has enough under way. That keeps it out of memory that is not ready, and from evicting the packed tiles
/// that it has yet to come to.
bool BlockPlacer::should_wait_for_own_blocks(const Level& level, std::uint64_t bytes, const Manner& manner) {
  const BlockTier::Holding holding = holding_of(level);
  if (manner.promotion) return holding.pins == 0 && held_bytes() > plan_.pool.bytes() / kPatientShare;
  const bool stocked = packed_.counters().tiles > 0 && level.stocked_packed.value_or(false);
  if (!manner.bulk || !manner.for_slot || (ready_.is_whole_pool() && !stocked) ||
      level.layout.blocks_filled_together(plan_) > 1)
    return false;
  const std::uint64_t enough_bytes =
      ready_.is_whole_pool() ? plan_.pool.bytes() / kPatientShare : plan_.pool.segment_bytes / 2;
  return !ready_.make_gap(bytes, [&] { return blocks_.erase_streamed(manner.scan); }) && holding.pins == 0 &&
         holding.bytes >= enough_bytes;
}

BlockPlacer::Outcome BlockPlacer::place(const SharedLevel& level, Unplaced& unplaced, const Manner& manner) {
  const NodeKey key = unplaced.key;
  const std::uint64_t bytes = level->layout.block(key.node).bytes;
  if (should_wait_for_own_blocks(*level, bytes, manner)) return Outcome::pass_over;
  // So many fit only if they lie edge to edge.
  const std::uint64_t together = level->layout.blocks_filled_together(plan_);
  const std::uint64_t cell_bytes = level->layout.first_block().bytes;
  const bool crowded = together > 1 && together > plan_.pool.bytes() / 2 / cell_bytes;
  // Tiles on their way to the device lie all over the pool, and this is tried again at every step.
  const bool glance = manner.promotion && packed_.held_bytes() > 0;
  BlockTier::Block& block = blocks_.add(key);
  if ((crowded && pool_.place_in_cell(block, bytes, cell_bytes, manner.scan)) ||
      pool_.place(block, bytes, manner.scan, glance ? ExtentPool::kGlance : SIZE_MAX)) {
    blocks_.start(block, level, unplaced.wants);
    return Outcome::done;
  }
  blocks_.erase(block);
  if (is_stalled(*level) || glance) return Outcome::pass_over;
  short_of_room_ = true;
  return take_from_stalled(bytes) ? Outcome::try_again : Outcome::must_wait;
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

std::size_t BlockPlacer::check_invariants() const {
  std::size_t wanted = 0;
  for (const auto& [id, demand] : demands_) {
    for (const auto& [node, unplaced] : demand.unplaced) wanted += unplaced.wants.size();
    invariant(!demand.unplaced.empty() && demand.queue.size() == demand.unplaced.size(),
              "a level's unplaced blocks add up");
  }
  return wanted;
}

}  // namespace brickcache
