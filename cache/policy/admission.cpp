// The scheduler's half that decides when a queued request may start.
#include <fmt/format.h>

#include <algorithm>

#include "cache/policy/scheduler.h"
#include "proto/byte_size.h"

namespace brickcache {

const SharedLevel& Scheduler::level_of(const Request& request) {
  return request.batch->order.levels[request.level];
}

bool Scheduler::known_zero(const Request& request) {
  return level_of(request)->known_zero(request.key.node);
}

/// For a brick that is zero, or has no visible value. Neither needs a slot or a read.
bool Scheduler::answer_if_known(Request& request) {
  const bool zero = known_zero(request);
  if (!zero) {
    if (!request.visible) return false;
    const ValueRange range = level_of(request)->range_of(request.key.node);
    if (range == ValueRange::all() || request.visible->overlaps(range)) return false;
  }
  fulfil(request, std::nullopt, zero);
  return true;
}

bool Scheduler::wait_for_chunks(Request& request) {
  const SharedLevel& level = level_of(request);
  if (!level->derived || known_zero(request) || (request.needs_slot && slots_.find(request.key)) ||
      Deriver::has_chunks(*level, request.key.node)) {
    return false;
  }
  request.state = State::deriving;
  ++request.batch->deriving;
  deriver_.join(request, level);
  return true;
}

Urgency Scheduler::urgency_of(const Request& request) {
  const Batch& batch = *request.batch;
  return {request.priority, batch.arrival + static_cast<std::uint64_t>(&request - batch.requests.data())};
}

bool Scheduler::admit() {
  if (!std::exchange(reconsider_, false)) return false;
  ++round_;
  stalled_leases_ = {};
  if (!loader_.shares().stalled_files().empty()) {
    for (const auto& [deadline, batch] : deadlines_)
      stalled_leases_[width_class(batch->width)] += is_stalled(*batch) ? batch->loading_leases : 0;
  }
  std::vector<Batch*> batches;
  batches.reserve(waiting_.size());
  for (const auto& place : waiting_) batches.push_back(place.entry);
  for (Batch* batch : batches) {
    if (std::ranges::any_of(batch->order.levels, &Level::surveying)) continue;
    if (batch->order.all_or_nothing) {
      admit_whole(*batch);
    } else {
      admit_in_order(*batch);
    }
    batch->considered = true;
    requeue(*batch);
  }
  return true;
}

void Scheduler::admit_in_order(Batch& batch) {
  std::size_t run_end = 0;
  bool may_load = false;
  for (std::size_t i = batch.next; i < batch.requests.size(); ++i) {
    Request& request = batch.requests[i];
    if (request.state != State::queued || answer_if_known(request) || wait_for_chunks(request)) continue;
    // A run waits until all of it fits, unless nothing else of the client's is on its way.
    std::size_t together = 1;
    if (i >= run_end) {
      run_end = end_of_run(batch, i);
      may_load = loads_left_ > 0;
      if (batch.client->loading_leases > 0) together = run_end - i;
    }
    if (!claim_quota(request, together * batch.charge_bytes) || is_kept_out(request)) break;
    if ((may_load && has_room(batch)) || (request.needs_slot && slots_.find(request.key))) {
      start(request);
      continue;
    }
    if (!batch.order.wait_for_slots && request.needs_slot && slots_.available(batch.width) == 0 &&
        !loader_.uploading(batch.width)) {
      static const auto no_room = std::make_shared<Error>(
          ErrorCode::no_room,
          "other clients lease every slot: give the daemon more --gpu-memory, or a smaller --quota");
      refuse(request, no_room);
      continue;
    }
    work_.more = work_.more || !may_load;
    // One pass looks further, for bricks that are resident: after the first copies have started, if
    // there is time for that.
    const bool later = !may_load && batch.arrival >= first_arrival_in_advance_ && batch.order.deadline > now_;
    if (batch.scanned || later) return;
  }
  batch.scanned = true;
}

/// A bulk batch enters a block at a time, or no block would ever be wanted whole.
std::size_t Scheduler::end_of_run(const Batch& batch, std::size_t first) {
  if (!batch.order.bulk) return first + 1;
  const Request& head = batch.requests[first];
  const int height = batch.order.levels[head.level]->layout.block_height();
  std::size_t end = first + 1;
  while (end < batch.requests.size() && batch.requests[end].level == head.level &&
         batch.requests[end].key.node.ancestor(height) == head.key.node.ancestor(height)) {
    ++end;
  }
  return end;
}

/// True if the bytes fit the client's quota, and no batch before this one waits for it.
bool Scheduler::claim_quota(const Request& first, std::uint64_t bytes) const {
  if (bytes == 0) return true;
  const bool stream = !first.batch->order.all_or_nothing;
  Client& client = *first.batch->client;
  Blockage& blockage = client.blockage;
  const bool any_blocked = blockage.round == round_;
  const bool behind = any_blocked && (first.priority < blockage.priority || (stream && blockage.stream));
  if (!behind && client.charged_bytes + bytes <= plan_.quota_bytes) return true;
  if (!any_blocked) blockage = {round_, first.priority, false};
  blockage.stream = blockage.stream || stream;
  return false;
}

bool Scheduler::is_stalled(const Batch& batch) const {
  return blocks().tiles().shares().stalled_files().contains(batch.order.levels.front()->file);
}

/// No more leases are loaded than there are slots for, but those of a stalled file keep no other waiting. A
/// preload hands its slot straight back.
bool Scheduler::has_room(const Batch& batch) const {
  const Target target = batch.order.target;
  const std::size_t width = width_class(batch.width);
  const std::uint64_t spoken_for =
      target == Target::lease ? loading_leases_[width] - (is_stalled(batch) ? 0 : stalled_leases_[width]) : 0;
  return target == Target::host || slots_.available(batch.width) > spoken_for;
}

/// True if the lease would take a slot that is kept for another batch.
bool Scheduler::is_kept_out(const Request& request) const {
  const Batch& batch = *request.batch;
  const std::uint64_t kept = batch.order.target == Target::lease ? reservation_.kept_from(batch.claim) : 0;
  if (kept == 0) return false;
  const auto slot = slots_.find(request.key);
  return (!slot || slots_.holds(*slot) == 0) &&
         slots_.available(batch.width) <= kept + loading_leases_[width_class(batch.width)];
}

void Scheduler::admit_whole(Batch& batch) {
  if (batch.deriving > 0) return;
  if (batch.order.levels.back()->derived) {
    for (Request& request : batch.requests) wait_for_chunks(request);
  }
  // A batch that is known not to fit its quota yet is not looked through again.
  if (batch.needed_bytes && (batch.deriving > 0 || !claim_quota(batch.requests.front(), *batch.needed_bytes)))
    return;

  std::uint64_t bricks = 0;
  std::uint64_t new_holds = 0;
  for (const Request& request : batch.requests) {
    const auto slot = slots_.find(request.key);
    if (!slot && known_zero(request)) continue;
    ++bricks;
    new_holds += !slot || slots_.holds(*slot) == 0 ? 1 : 0;
  }
  const std::uint64_t bytes = bricks * batch.charge_bytes;
  batch.needed_bytes = bytes;
  if (bytes > plan_.quota_bytes) {
    refuse_open(
        batch,
        std::make_shared<Error>(
            ErrorCode::over_limit,
            fmt::format("{} bricks at once can never fit a client's quota of {} ({} of these bricks)", bricks,
                        size_text(plan_.quota_bytes), plan_.quota_bytes / batch.charge_bytes)));
    return;
  }
  if (batch.deriving > 0 || !claim_quota(batch.requests.front(), bytes)) return;
  batch.claim.slots = new_holds;
  if (new_holds > 0 && new_holds + reservation_.kept_from(batch.claim) > slots_.available(batch.width))
    return reservation_.note_waiting(batch.claim, now_);
  for (Request& request : batch.requests) {
    if (!answer_if_known(request)) start(request);
  }
}

void Scheduler::start(Request& request) {
  Batch& batch = *request.batch;
  const auto slot = request.needs_slot ? slots_.find(request.key) : std::nullopt;
  const bool resident = slot && !loader_.copying(request.key);
  if (request.needs_slot && !std::exchange(request.counted, true)) {
    ++(resident ? counters_.gpu.hits : counters_.gpu.misses);
  }
  const bool sweep = batch.order.bulk && batch.order.target != Target::lease;
  if (resident) {
    slots_.hold(*slot, sweep);
    fulfil(request, slot, false);
    return;
  }
  request.state = State::loading;
  --loads_left_;
  if (batch.order.target == Target::lease) {
    batch.client->charged_bytes += batch.charge_bytes;
    ++batch.loading_leases;
    ++batch.client->loading_leases;
    ++loading_leases_[width_class(batch.width)];
  }
  loader_.join(request, level_of(request),
               {.urgency = urgency_of(request),
                .bulk = batch.order.bulk,
                .sweep = sweep,
                .stocking = !request.needs_slot && request.priority <= kPreloadPriority,
                .for_slot = request.needs_slot});
}

void Scheduler::step_back(Batch& batch) {
  for (Request& request : batch.requests) {
    if (request.state == State::loading || request.state == State::gathered) withdraw(request);
  }
  batch.next = 0;
  requeue(batch);
}

void Scheduler::queue_again(Request& request) {
  Batch& batch = *request.batch;
  withdraw(request);
  batch.next = std::min(batch.next, static_cast<std::size_t>(&request - batch.requests.data()));
  requeue(batch);
}

/// Puts the batch in line for its first queued request, or takes it out if it has none.
void Scheduler::requeue(Batch& batch) {
  while (batch.next < batch.requests.size() && batch.requests[batch.next].state != State::queued)
    ++batch.next;
  if (batch.next < batch.requests.size()) {
    waiting_.put(batch, urgency_of(batch.requests[batch.next]));
  } else {
    waiting_.remove(batch);
  }
}

}  // namespace brickcache
