#include "cache/policy/loader.h"

#include <algorithm>

#include "proto/byte_size.h"

namespace brickcache {
namespace {

// One lane's turn at direct copies: long enough to keep the link busy, short enough to be overtaken.
constexpr std::uint64_t kMaxDirectBytes = 8 * kMiB;
// A drawing client's own small uploads queue behind these, so they are shorter then.
constexpr std::uint64_t kMaxDirectBytesWhileDrawing = 3 * kMiB;
constexpr std::size_t kMaxDirectCopies = 128;

}  // namespace

Loader::Loader(const MemoryPlan& plan, SlotPool& slots) : plan_(plan), slots_(slots), blocks_(plan) {}

void Loader::join(Waiter& waiter, const SharedLevel& level, const Manner& manner) {
  const auto [found, is_new] = loads_.try_emplace(waiter.key);
  Load& load = found->second;
  if (is_new) {
    load.key = waiter.key;
    load.level = level;
    load.manner = manner;
  }
  if (load.stage != Stage::reading && is_done_on_host(waiter, load)) {
    arrive_on_host(waiter, load);
    return;
  }
  load.waiters.push_back(waiter);
  load.manner.merge(manner);
  if (load.stage == Stage::reading) blocks_.want(level, load.key.node, load.manner);
  if (load.stage == Stage::ready) ready_queue(load).put(load, load.manner.urgency);
}

void Loader::leave(Waiter& waiter) {
  if (!waiter.is_linked()) return;
  Load& load = loads_.at(waiter.key);
  load.waiters.erase(load.waiters.iterator_to(waiter));
  if (load.waiters.empty() && load.stage != Stage::copying) end(load, {});
}

bool Loader::copying(const NodeKey& key) const {
  const auto found = loads_.find(key);
  return found != loads_.end() && found->second.stage == Stage::copying;
}

bool Loader::collect() {
  const std::vector<SettledBrick> settled = blocks_.collect();
  for (const SettledBrick& brick : settled) {
    Load& load = loads_.at(brick.key);
    if (!brick.error) load.level->record(brick.key.node, brick.zero, brick.range);
    if (brick.error || brick.zero) {
      end(load, {.zero = !brick.error, .error = brick.error});
      continue;
    }
    load.stage = Stage::ready;
    load.block = brick.block;
    load.block_offset = brick.block_offset;
    load.range = brick.range;
    load.waiters.remove_and_dispose_if([&](const Waiter& waiter) { return is_done_on_host(waiter, load); },
                                       [&](Waiter* waiter) { arrive_on_host(*waiter, load); });
    ready_queue(load).put(load, load.manner.urgency);
    if (load.waiters.empty()) end(load, {});
  }
  return !settled.empty();
}

bool Loader::is_done_on_host(const Waiter& waiter, const Load& load) {
  return !waiter.needs_slot || (waiter.visible && !waiter.visible->overlaps(load.range));
}

void Loader::arrive_on_host(Waiter& waiter, const Load& load) {
  if (waiter.keeps_block) blocks_.pin(*load.level, load.key.node);
  arrivals_.push_back(
      {.waiter = &waiter, .block = {load.block_offset, load.block->box}, .range = load.range});
}

void Loader::end(Load& load, const Arrival& outcome) {
  load.waiters.clear_and_dispose([&](Waiter* waiter) {
    if (outcome.slot) slots_.hold(*outcome.slot, load.manner.sweep);
    arrivals_.emplace_back(outcome).waiter = waiter;
  });
  ready_queue(load).remove(load);
  blocks_.unwant(*load.level, load.key.node);
  loads_.erase(NodeKey(load.key));
}

Loader::Load* Loader::most_urgent_ready() {
  Load* best = nullptr;
  for (const UrgencyQueue<Load>& queue : ready_) {
    if (queue.empty() || slots_.available(queue.front().width()) == 0) continue;
    if (best == nullptr || queue.front().manner.urgency < best->manner.urgency) best = &queue.front();
  }
  return best;
}

std::vector<Loader::Load*> Loader::ready_in_block(const Load& first) {
  std::vector<Load*> loads;
  first.block->bricks.for_each([&](BrickCoord at) {
    const auto found = loads_.find({first.key.level, NodeId::of_brick(at)});
    if (found != loads_.end() && found->second.stage == Stage::ready) loads.push_back(&found->second);
  });
  return loads;
}

/// The head of the ready queue, up to the next block that may go whole.
std::vector<Loader::Load*> Loader::direct_run(const Load& first, bool allow_whole_blocks) {
  const std::uint64_t bytes = allow_whole_blocks ? kMaxDirectBytes : kMaxDirectBytesWhileDrawing;
  const std::uint64_t fit = std::max<std::uint64_t>(bytes / plan_.slots.slot_bytes(first.width()), 1);
  const std::uint64_t most =
      std::min({fit, std::uint64_t{kMaxDirectCopies}, slots_.available(first.width())});
  std::vector<Load*> loads;
  for (const auto& [urgency, load] : ready_queue(first)) {
    const bool may_go_whole = allow_whole_blocks && load->manner.bulk && load->block != first.block;
    if (loads.size() == most || may_go_whole || urgency.priority != first.manner.urgency.priority) break;
    loads.push_back(load);
  }
  return loads;
}

void Loader::start_uploads(bool allow_whole_blocks, std::vector<Upload>& uploads) {
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    if (!lanes_[lane].empty()) continue;
    const Load* first = most_urgent_ready();
    if (first == nullptr) return;
    std::vector<Load*> loads;
    if (allow_whole_blocks && first->manner.bulk && first->block->bytes <= plan_.staging_bytes) {
      loads = ready_in_block(*first);
    }
    const bool whole_block = loads.size() > 1 && 2 * std::ssize(loads) > first->block->bricks.count() &&
                             loads.size() <= slots_.available(first->width());
    if (!whole_block) loads = direct_run(*first, allow_whole_blocks);
    uploads.push_back(start_copies(lane, std::move(loads), whole_block));
  }
}

Upload Loader::start_copies(std::size_t lane, std::vector<Load*> loads, bool whole_block) {
  const Load& first = *loads.front();
  Upload upload{lane, first.width(), whole_block, {}};
  for (Load* load : loads) {
    ready_queue(*load).remove(*load);
    load->stage = Stage::copying;
    load->slot = slots_.take(load->key, upload.width, load->manner.sweep);
    const VoxelBox& block = load->block->box;
    upload.copies.push_back({load->block_offset, block.shape(),
                             plan_.brick.extent(load->key.node.coord()).lo - block.lo,
                             slots_.offset(load->slot)});
  }
  (whole_block ? counters_.whole_block_bricks : counters_.direct_bricks) += loads.size();
  counters_.bytes += whole_block ? first.block->bytes : loads.size() * plan_.brick.voxels() * upload.width;
  lanes_[lane] = std::move(loads);
  return upload;
}

void Loader::finish_upload(std::size_t lane) {
  for (Load* load : std::exchange(lanes_[lane], {})) {
    const SlotId slot = load->slot;
    end(*load, {.slot = slot});
    slots_.let_go(slot);
  }
}

bool Loader::uploading(std::size_t width) const {
  return std::ranges::any_of(
      lanes_, [&](const auto& lane) { return !lane.empty() && lane.front()->width() == width; });
}

Waiter* Loader::starved() {
  for (const UrgencyQueue<Load>& queue : ready_) {
    if (queue.empty()) continue;
    const std::size_t width = queue.front().width();
    if (slots_.available(width) == 0 && !uploading(width)) {
      return &std::prev(queue.end())->second->waiters.back();
    }
  }
  return nullptr;
}

std::size_t Loader::check_invariants() const {
  std::size_t ready = 0;
  std::size_t copying = 0;
  for (const auto& [key, load] : loads_) {
    const bool is_copying = load.stage == Stage::copying;
    invariant(load.place.has_value() == (load.stage == Stage::ready), "a load is queued while it is ready");
    invariant(is_copying || !load.waiters.empty(), "a load that nobody waits for ends");
    invariant(!is_copying || (slots_.find(key) == load.slot && slots_.holds(load.slot) == 1),
              "a slot that is being written is held by its copy alone");
    invariant(is_copying || !slots_.find(key) || std::ranges::none_of(load.waiters, &Waiter::needs_slot),
              "nobody waits for a resident brick");
    ready += load.place ? 1 : 0;
    copying += is_copying ? 1 : 0;
  }
  std::size_t in_lanes = 0;
  for (const auto& lane : lanes_) in_lanes += lane.size();
  for (const auto& queue : ready_) ready -= queue.size();
  invariant(ready == 0 && in_lanes == copying, "the load totals add up");
  invariant(loads_.size() == blocks_.check_invariants(), "each load holds its block");
  return copying;
}

}  // namespace brickcache
