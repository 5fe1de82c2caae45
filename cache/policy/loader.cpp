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
constexpr std::uint64_t kMaxCuts = 512;

// A stream of loads reuses these, and does not go to the allocator for each brick.
constexpr std::size_t kMaxSpareLoads = 4096;

}  // namespace

Loader::Load* Loader::find(const NodeKey& key) const {
  const auto* found = loads_.find(key);
  return found == nullptr ? nullptr : found->get();
}

void Loader::join(Waiter& waiter, const SharedLevel& level, const Manner& manner) {
  Load* known = find(waiter.key);
  const bool is_new = known == nullptr;
  if (is_new) {
    if (spare_loads_.empty()) spare_loads_.push_back(std::make_unique<Load>());
    known = spare_loads_.back().get();
    loads_.put(waiter.key, std::move(spare_loads_.back()));
    spare_loads_.pop_back();
    known->key = waiter.key;
    known->level = level;
    known->stage = Stage::reading;
    known->manner = manner;
    known->cargo = nullptr;
  }
  Load& load = *known;
  if (load.stage != Stage::reading && is_done_on_host(waiter, load)) {
    arrive_on_host(waiter, load);
    return;
  }
  load.waiters.push_back(waiter);
  load.manner.merge(manner);
  if (is_new && host_.blocks.want(level, load.key.node, manner)) return;
  if (is_new) load.cargo = shipper_.want(level, load.key.node, manner);
  if (load.cargo != nullptr && !shipper_.suits(*load.cargo, load.manner)) return use_block(load);
  if (load.cargo != nullptr && !is_new) shipper_.promote(*load.cargo, load.manner.urgency);
  if (load.stage == Stage::reading && load.cargo == nullptr)
    host_.placer.want(level, load.key.node, load.manner);
  if (load.stage == Stage::ready) ready_queue(load).put(load, load.manner.urgency);
}

/// Takes the load out of its cargo, unless its copy is in flight.
void Loader::use_block(Load& load) {
  if (load.stage == Stage::copying) return;
  ready_queue(load).remove(load);
  load.stage = Stage::reading;
  shipper_.unwant(*std::exchange(load.cargo, nullptr), load.key.node);
  host_.placer.want(load.level, load.key.node, load.manner);
}

void Loader::leave(Waiter& waiter) {
  if (!waiter.is_linked()) return;
  Load& load = *find(waiter.key);
  load.waiters.erase(load.waiters.iterator_to(waiter));
  if (load.waiters.empty() && load.stage != Stage::copying) end(load, {});
}

bool Loader::copying(const NodeKey& key) const {
  const Load* load = find(key);
  return load != nullptr && load->stage == Stage::copying;
}

bool Loader::collect() {
  std::vector<SettledBrick> settled = host_.collect();
  std::vector<NodeKey> refused;
  const bool moved = shipper_.collect(settled, refused);
  for (const NodeKey& key : refused) use_block(*find(key));
  for (const SettledBrick& brick : settled) {
    Load& load = *find(brick.key);
    if (settle(load, brick)) ready_queue(load).put(load, load.manner.urgency);
  }
  return moved || !settled.empty() || !refused.empty();
}

/// Answers those who need no slot for the brick. False if that was everyone, and the load has ended.
bool Loader::settle(Load& load, const SettledBrick& brick) {
  if (!brick.error && (load.cargo == nullptr || load.cargo->to_device || brick.zero))
    load.level->record(brick.key.node, brick.zero, brick.range);
  if (brick.error || brick.zero) {
    end(load, {.zero = !brick.error, .error = brick.error});
    return false;
  }
  load.stage = Stage::ready;
  load.block = brick.block;
  load.block_offset = brick.block_offset;
  load.range = brick.range;
  load.waiters.remove_and_dispose_if([&](const Waiter& waiter) { return is_done_on_host(waiter, load); },
                                     [&](Waiter* waiter) { arrive_on_host(*waiter, load); });
  if (!load.waiters.empty()) return true;
  end(load, {});
  return false;
}

bool Loader::is_done_on_host(const Waiter& waiter, const Load& load) {
  if (waiter.keeps_block()) return load.cargo == nullptr;
  return !waiter.needs_slot() || (waiter.visible && !waiter.visible->overlaps(load.range));
}

void Loader::arrive_on_host(Waiter& waiter, const Load& load) {
  Arrival& arrival = arrivals_.emplace_back(Arrival{.waiter = &waiter, .range = load.range});
  if (!waiter.keeps_block()) return;
  host_.blocks.pin(*load.level, load.key.node);
  arrival.block = {load.block_offset, load.block->box};
}

void Loader::end(Load& load, const Arrival& outcome) {
  load.waiters.clear_and_dispose([&](Waiter* waiter) {
    if (outcome.slot) slots_.hold(*outcome.slot, load.manner.scan);
    arrivals_.emplace_back(outcome).waiter = waiter;
  });
  ready_queue(load).remove(load);
  load.cargo != nullptr ? shipper_.unwant(*load.cargo, load.key.node)
                        : host_.placer.unwant(*load.level, load.key.node);
  load.level.reset();
  std::unique_ptr<Load> spare = loads_.take(load.key);
  if (spare_loads_.size() < kMaxSpareLoads) spare_loads_.push_back(std::move(spare));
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
    Load* load = find({first.key.level, NodeId::of_brick(at)});
    if (load != nullptr && load->stage == Stage::ready && load->cargo == nullptr) loads.push_back(load);
  });
  return loads;
}

/// The head of the ready queue, up to the next block that may go whole.
std::vector<Loader::Load*> Loader::direct_run(const Load& first) {
  const std::uint64_t bytes = kernels_allowed_ ? kMaxDirectBytes : kMaxDirectBytesWhileDrawing;
  const std::uint64_t fit = std::max<std::uint64_t>(bytes / plan_.slots.slot_bytes(first.width()), 1);
  const std::uint64_t most =
      std::min({fit, std::uint64_t{kMaxDirectCopies}, slots_.available(first.width())});
  std::vector<Load*> loads;
  for (const auto& place : ready_queue(first)) {
    Load* load = place.entry;
    const bool may_go_whole = kernels_allowed_ && load->manner.bulk && load->block != first.block;
    if (loads.size() == most || may_go_whole || load->cargo != nullptr ||
        place.urgency.priority != first.manner.urgency.priority)
      break;
    loads.push_back(load);
  }
  return loads;
}

void Loader::allow_kernels(bool allowed) {
  kernels_allowed_ = allowed;
  shipper_.allow_kernels(allowed);
  if (allowed || plan_.work_bytes == 0) return;
  loads_.for_each([&](const auto& load) {
    if (load->cargo != nullptr && load->cargo->to_device) use_block(*load);
  });
}

void Loader::start_uploads(std::vector<Upload>& uploads) {
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    if (!lanes_[lane].empty()) continue;
    const Load* first = most_urgent_ready();
    if (first == nullptr) return;
    uploads.push_back(first->cargo != nullptr ? start_cuts(lane, *first) : start_plain(lane, *first));
  }
}

Upload Loader::start_plain(std::size_t lane, const Load& first) {
  std::vector<Load*> loads;
  if (kernels_allowed_ && first.manner.bulk && first.block->bytes <= plan_.staging_bytes)
    loads = ready_in_block(first);
  const bool whole_block = loads.size() > 1 && 2 * std::ssize(loads) > first.block->bricks.count() &&
                           loads.size() <= slots_.available(first.width());
  if (!whole_block) loads = direct_run(first);
  (whole_block ? counters_.whole_block_bricks : counters_.direct_bricks) += loads.size();
  counters_.bytes += whole_block ? first.block->bytes : loads.size() * plan_.brick.voxels() * first.width();
  return start_copies(lane, std::move(loads), whole_block);
}

/// The head of the ready queue, as far as it is in tiles on the device.
Upload Loader::start_cuts(std::size_t lane, const Load& first) {
  const std::uint64_t most = std::min(kMaxCuts, slots_.available(first.width()));
  std::vector<Load*> loads;
  for (const auto& place : ready_queue(first)) {
    if (loads.size() == most || place.entry->cargo == nullptr) break;
    loads.push_back(place.entry);
  }
  counters_.packed_bricks += loads.size();
  return start_copies(lane, std::move(loads), true);
}

Upload Loader::start_copies(std::size_t lane, std::vector<Load*> loads, bool whole_block) {
  Upload upload{lane, loads.front()->width(), whole_block, {}};
  upload.copies.reserve(loads.size());
  for (Load* load : loads) {
    ready_queue(*load).remove(*load);
    load->stage = Stage::copying;
    load->slot = slots_.take(load->key, upload.width, load->manner.scan);
    const VoxelBox extent = plan_.brick.extent(load->key.node.coord());
    if (load->cargo != nullptr) {
      upload.from_tiles.push_back({load->cargo->set, extent, slots_.offset(load->slot)});
    } else {
      const VoxelBox& block = load->block->box;
      upload.copies.push_back(
          {load->block_offset, block.shape(), extent.lo - block.lo, slots_.offset(load->slot)});
    }
  }
  lanes_[lane] = std::move(loads);
  return upload;
}

void Loader::finish_upload(std::size_t lane, const SharedError& error) {
  for (Load* load : std::exchange(lanes_[lane], {})) {
    const SlotId slot = load->slot;
    // Those who came for its block while it was cut from tiles start again.
    std::vector<Waiter*> again;
    load->waiters.remove_and_dispose_if([](const Waiter& waiter) { return waiter.keeps_block(); },
                                        [&](Waiter* waiter) { again.push_back(waiter); });
    const SharedLevel level = again.empty() ? nullptr : load->level;
    const Manner manner = load->manner;
    end(*load, error ? Arrival{.error = error} : Arrival{.slot = slot});
    error ? slots_.discard(slot) : slots_.let_go(slot);
    for (Waiter* waiter : again) join(*waiter, level, manner);
  }
}

bool Loader::uploading(std::size_t width) const {
  return std::ranges::any_of(
      lanes_, [&](const auto& lane) { return !lane.empty() && lane.front()->width() == width; });
}

std::size_t Loader::ready_bricks() const {
  std::size_t bricks = 0;
  for (const auto& queue : ready_) bricks += queue.size();
  return bricks;
}

std::size_t Loader::copying_bricks() const {
  std::size_t bricks = 0;
  for (const auto& lane : lanes_) bricks += lane.size();
  return bricks;
}

Waiter* Loader::starved() {
  for (const UrgencyQueue<Load>& queue : ready_) {
    if (queue.empty()) continue;
    const std::size_t width = queue.front().width();
    if (slots_.available(width) == 0 && !uploading(width)) {
      return &queue.back().waiters.back();
    }
  }
  return nullptr;
}

std::size_t Loader::check_invariants(std::size_t wanted) const {
  std::size_t ready = 0;
  std::size_t copying = 0;
  loads_.for_each([&](const auto& owner) {
    const Load& load = *owner;
    const NodeKey& key = load.key;
    const bool is_copying = load.stage == Stage::copying;
    invariant(bool(load.place) == (load.stage == Stage::ready), "a load is queued while it is ready");
    invariant(is_copying || !load.waiters.empty(), "a load that nobody waits for ends");
    invariant(!is_copying || (slots_.find(key) == load.slot && slots_.holds(load.slot) == 1),
              "a slot that is being written is held by its copy alone");
    invariant(is_copying || !slots_.find(key) || std::ranges::none_of(load.waiters, &Waiter::needs_slot),
              "nobody waits for a resident brick");
    ready += load.place ? 1 : 0;
    copying += is_copying ? 1 : 0;
  });
  invariant(ready == ready_bricks() && copying == copying_bricks(), "the load totals add up");
  invariant(loads_.size() == wanted, "each load holds its block or its cargo");
  return copying;
}

}  // namespace brickcache
