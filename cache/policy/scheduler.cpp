#include "cache/policy/scheduler.h"

#include <algorithm>
#include <iterator>

namespace brickcache {

void Scheduler::stop_serving(ClientId id) {
  for (const OpenBatch* batch : parts_.batches.of_client(id)) cancel(id, batch->id);
  std::ranges::move(parts_.batches.take_replies(), std::back_inserter(replies_));
  parts_.loans.remove_client(id);
}

void Scheduler::remove_client(ClientId id) {
  stop_serving(id);
  set_interactive(id, false);
  parts_.accounts.remove(id);
  reconsider_ = true;
}

void Scheduler::set_interactive(ClientId id, bool interactive) {
  parts_.accounts.set_interactive(id, interactive);
  parts_.loader.allow_kernels(parts_.accounts.interactive() == 0);
  parts_.device_reads.allow_kernels(parts_.accounts.interactive() == 0);
}

void Scheduler::submit(ClientId client, BatchId id, BatchOrder order) {
  parts_.batches.add(parts_.accounts.at(client), id, std::move(order));
  reconsider_ = true;
}

void Scheduler::cancel(ClientId client, BatchId id, std::span<const std::uint32_t> indices) {
  OpenBatch* batch = parts_.batches.find(client, id);
  if (batch == nullptr) return;
  const auto error = std::make_shared<Error>(ErrorCode::cancelled, "the request was cancelled");
  std::vector<bool> chosen(batch->requests.size(), indices.empty());
  for (const std::uint32_t index : indices) {
    if (index < chosen.size()) chosen[index] = true;
  }
  for (Request& request : batch->requests) {
    if (chosen[request.index] && request.state != Request::State::answered) courier_.fail(request, error);
  }
  parts_.batches.requeue(*batch);
}

void Scheduler::fail_batches(const std::function<bool(const BatchOrder&)>& chosen, const SharedError& error) {
  for (const auto& [deadline, batch] : parts_.batches.by_deadline()) {
    if (chosen(batch->order)) courier_.fail_open(*batch, error);
  }
}

std::size_t Scheduler::release(ClientId client, std::span<const std::uint64_t> leases) {
  reconsider_ = true;
  return parts_.accounts.release(client, leases);
}

void Scheduler::take_back(ClientId client, std::span<const std::uint64_t> loans,
                          std::span<const SealChange> used) {
  for (const SealChange& place : used) parts_.host.tiles.touch(place);
  parts_.loans.take_back(client, loans);
  reconsider_ = true;
}

Evicted Scheduler::evict(const LevelFilter& chosen, bool gpu_only) {
  const auto host_bytes = [&] {
    return parts_.host.pool.used_bytes() + parts_.host.tiles.counters().used_bytes;
  };
  Evicted evicted{parts_.slots.used_bytes(), host_bytes()};
  evicted.held_bricks = parts_.slots.evict_all(chosen);
  parts_.device.evict_all(chosen);
  if (!gpu_only) parts_.host.evict_all(chosen);
  evicted.gpu_bytes -= parts_.slots.used_bytes();
  evicted.host_bytes -= host_bytes();
  return evicted;
}

void Scheduler::finish_read(JobId id, ReadResult result, TimePoint now) {
  parts_.now = now;
  parts_.host.finish_read(id, std::move(result));
  courier_.deliver();
}

void Scheduler::finish_upload(std::size_t lane, const SharedError& error) {
  parts_.loader.finish_upload(lane, error);
  courier_.deliver();
  reconsider_ = true;
}

void Scheduler::finish_derive(JobId id, const DeriveResult& result) {
  parts_.deriver.finish(id, result);
  courier_.deliver();
}

Work Scheduler::advance(TimePoint now) {
  parts_.now = now;
  guard_working_sets();
  parts_.loans.end_due_terms(now);
  if (parts_.host.shares.set_time(now)) reconsider_ = true;
  if (parts_.reservation.end_if_due(now)) reconsider_ = true;
  Work work;
  admission_.begin_turn();
  while (step(work)) {
  }
  parts_.shipper.dispatch(work.decodes, admission_.has_more());
  const bool refused = parts_.host.dispatch(work.reads);
  parts_.deriver.dispatch(work.derives);
  work.seals = parts_.host.seals.take_changes();
  parts_.device.add_seal_changes(work.seals);
  work.replies = parts_.batches.take_replies();
  work.replies.insert(work.replies.begin(), replies_.begin(), replies_.end());
  replies_.clear();
  reconsider_ = work.more = admission_.end_turn() || refused;
  return work;
}

/// False if nothing moved.
bool Scheduler::step(Work& work) {
  bool moved = courier_.take_news();
  moved = std::exchange(reconsider_, false) || moved;
  if (moved) admission_.admit();
  moved = parts_.loader.collect() || moved;
  courier_.deliver();
  moved = parts_.deriver.advance() || moved;
  courier_.deliver();
  parts_.loader.start_uploads(work.uploads);
  if (Waiter* starved = parts_.loader.starved()) courier_.step_back(*static_cast<Request*>(starved)->batch);
  // Last, so that a batch with no time to wait still gets the bricks that are resident.
  for (const auto& [deadline, batch] : parts_.batches.by_deadline()) {
    if (deadline > parts_.now) break;
    if (batch->open > 0) courier_.fail_open(*batch, admission_.timeout_error(*batch));
  }
  reconsider_ = courier_.take_news();
  return moved || reconsider_;
}

/// Scans spare what was used lately, as long as a client is there that has a working set.
void Scheduler::guard_working_sets() {
  const int periods = parts_.accounts.set_time(parts_.now);
  const bool active = parts_.accounts.have_working_sets();
  for (LruClock* clock : {&parts_.slots.clock(), &parts_.host.pool.clock()}) {
    for (int i = 0; i < periods; ++i) clock->begin_period();
    clock->set_guarding(active);
  }
}

std::optional<TimePoint> Scheduler::next_deadline() const {
  const auto& deadlines = parts_.batches.by_deadline();
  if (deadlines.empty()) return parts_.loans.next_deadline();
  const TimePoint never = TimePoint::max();
  return std::min({deadlines.begin()->first, parts_.reservation.deadline().value_or(never),
                   parts_.loans.next_deadline().value_or(never),
                   parts_.host.shares.when_next_is_slow().value_or(never)});
}

std::uint64_t Scheduler::wanted_ready_bytes() const {
  return parts_.host.ready.wanted_bytes(parts_.batches.streams() > 0);
}

std::vector<ClientUsage> Scheduler::client_usage() const {
  std::vector<ClientUsage> usage;
  usage.reserve(parts_.accounts.all().size());
  for (const auto& [id, account] : parts_.accounts.all())
    usage.push_back({id, account.charged_bytes, parts_.batches.requests_of(id), account.interactive});
  return usage;
}

/// Work piles up in front of the slowest stage. So bricks that wait for a lane come first, and otherwise the
/// earliest stage that is busy.
Stage Scheduler::holding_stage() const {
  if (parts_.batches.open_requests() == 0) return Stage::idle;
  const bool copying = parts_.loader.copying_bricks() > 0;
  if (copying && parts_.loader.ready_bricks() > 0) return Stage::uploading;
  if (parts_.device.decoding()) return Stage::uploading;
  if (parts_.host.packed.jobs() > 0)
    return parts_.host.packed.stocking() > 0 ? Stage::packing : Stage::reading;
  if (parts_.host.tiles.jobs() > 0) return Stage::reading;
  if (parts_.deriver.jobs() > 0) return Stage::deriving;
  return copying ? Stage::uploading : Stage::leases;
}

CacheCounters Scheduler::counters() const {
  CacheCounters all = courier_.counters();
  look_ups_.add_to(all);
  all.gpu.evictions = parts_.slots.evictions();
  all.gpu.used_bytes = parts_.slots.used_bytes();
  all.host = parts_.host.counters();
  all.tiles = parts_.host.tiles.counters();
  all.packed = parts_.host.packed.counters();
  all.uploads = parts_.loader.counters();
  all.host.hits += parts_.shipper.counters().hits;
  all.host.misses += parts_.shipper.counters().misses;
  all.decoding = parts_.device.counters();
  all.decoding.cpu_bytes = parts_.host.tiles.decoded_bytes() + all.packed.decoded_bytes;
  all.tiles.misses += all.decoding.gpu_tiles + all.packed.decodes;
  all.uploads.bytes += all.decoding.sent_bytes;
  all.resident_bricks = parts_.slots.bricks();
  all.derived_chunks = parts_.deriver.chunks_built();
  all.leases = parts_.accounts.leases().size();
  all.loans = parts_.loans.size();
  all.clients = parts_.accounts.all().size();
  all.interactive_clients = parts_.accounts.interactive();
  all.open_requests = parts_.batches.open_requests();
  const std::uint64_t uploading = parts_.loader.ready_bricks() + parts_.loader.copying_bricks();
  all.queues = {parts_.batches.line().size(), parts_.loader.loads() - uploading, parts_.deriver.tasks(),
                parts_.host.packed.stocking(), uploading};
  return all;
}

void Scheduler::check_invariants() const {
  const auto [wanted_bricks, held_tiles] = parts_.host.check_invariants();
  invariant(held_tiles == parts_.loans.totals().held_tiles, "each hold on a tile is a loan in its term");
  const auto [shipped_bricks, claimed_tiles] = parts_.shipper.check_invariants();
  invariant(claimed_tiles + parts_.device_reads.size() + parts_.loans.totals().held_device_tiles ==
                parts_.device.check_invariants(),
            "each hold on a device's tile is a claim or a loan");
  parts_.deriver.check_invariants();
  parts_.batches.check_invariants();
  invariant(parts_.loader.check_invariants(wanted_bricks + shipped_bricks) + parts_.accounts.leases().size() +
                    courier_.check_invariants() ==
                parts_.slots.check_invariants(),
            "each hold on a slot is a lease, a gathered brick or a copy");
}

}  // namespace brickcache
