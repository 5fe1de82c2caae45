#include "cache/policy/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/sort/pdqsort/pdqsort.hpp>
#include <limits>

#include "proto/byte_size.h"

namespace brickcache {
namespace {

// A large batch enters in parts, so that its first copies start at once and others' messages get a turn.
constexpr std::int64_t kLoadsPerAdvance = 128;

// A client's working set is what was used in this period and the last.
constexpr std::chrono::seconds kPeriod{30};

void validate(const BatchOrder& order) {
  if (order.wants.empty()) throw Error(ErrorCode::bad_request, "the batch has no bricks");
  if (order.wants.size() > kMaxBatchBricks) {
    throw Error(ErrorCode::over_limit, fmt::format("a batch of {} bricks is past the limit of {}",
                                                   order.wants.size(), kMaxBatchBricks));
  }
  if (order.all_or_nothing && order.target != Target::lease) {
    throw Error(ErrorCode::bad_request, "a preload cannot be all-or-nothing");
  }
  if (order.all_or_nothing && order.visible) {
    throw Error(ErrorCode::bad_request, "an all-or-nothing batch cannot skip invisible bricks");
  }
  for (const BrickWant& want : order.wants) {
    if (!want.node.is_brick()) {
      throw Error(ErrorCode::bad_request, fmt::format("node {:#x} is not a brick", want.node.bits()));
    }
    if (want.level >= order.levels.size()) {
      throw Error(ErrorCode::bad_request,
                  fmt::format("there is no level {}: the volume has {}", want.level, order.levels.size()));
    }
  }
}

/// By priority, then as given. A bulk batch goes in Morton order, which keeps each block together.
std::vector<std::uint32_t> serving_order(const BatchOrder& order) {
  // The whole rank in one number sorts without branches, and the batch's first copy waits for this.
  std::vector<__uint128_t> ranks;
  ranks.reserve(order.wants.size());
  for (const BrickWant& want : order.wants) {
    __uint128_t rank = static_cast<std::uint32_t>(std::numeric_limits<Priority>::max() - want.priority);
    rank = rank << 16 | (order.bulk ? want.level : 0U);
    rank = rank << 64 | (order.bulk ? want.node.bits() : 0U);
    ranks.push_back(rank << 32 | ranks.size());
  }
  boost::sort::pdqsort_branchless(ranks.begin(), ranks.end());
  return {ranks.begin(), ranks.end()};
}

}  // namespace

Scheduler::Scheduler(const MemoryPlan& plan)
    : plan_(plan), slots_(plan.slots), loader_(plan, slots_), deriver_(plan, loader_) {}

// The loader's lists point into the deriver's tasks, which go first.
Scheduler::~Scheduler() {
  loader_.forget_waiters();
}

ClientId Scheduler::add_client() {
  const ClientId id{next_client_++};
  clients_[id].id = id;
  return id;
}

void Scheduler::stop_serving(ClientId id) {
  for (const auto& [batch_id, batch] : clients_.at(id).batches) cancel(id, batch_id);
  flush_answers();
}

void Scheduler::remove_client(ClientId id) {
  stop_serving(id);
  set_interactive(id, false);
  for (const auto& [lease, slot] : leases_.owned_by(id)) {
    leases_.remove(id, lease);
    slots_.let_go(slot);
  }
  clients_.erase(id);
  reconsider_ = true;
}

void Scheduler::set_interactive(ClientId id, bool interactive) {
  counters_.interactive_clients -= std::exchange(clients_.at(id).interactive, interactive) ? 1 : 0;
  counters_.interactive_clients += interactive ? 1 : 0;
  loader_.allow_kernels(counters_.interactive_clients == 0);
}

void Scheduler::submit(ClientId client_id, BatchId id, BatchOrder order) {
  Client& client = clients_.at(client_id);
  if (client.batches.contains(id)) throw Error(ErrorCode::protocol, "the id of an open batch was used again");
  validate(order);
  if (client.batches.size() >= kMaxOpenBatches ||
      client.batched_requests + order.wants.size() > kMaxQueuedBricks) {
    throw Error(ErrorCode::over_limit,
                fmt::format("a client may have {} batches open, with {} bricks in all: wait for some to end",
                            kMaxOpenBatches, kMaxQueuedBricks));
  }
  if (batched_requests_ + order.wants.size() > plan_.max_queued_bricks &&
      client.batched_requests + order.wants.size() > kAssuredQueuedBricks) {
    throw Error(
        ErrorCode::over_limit,
        fmt::format(
            "all clients together may have {} bricks in open batches: wait for some to end, or keep to {}",
            plan_.max_queued_bricks, kAssuredQueuedBricks));
  }
  Batch& batch = client.batches[id];
  batch.id = id;
  batch.client = &client;
  batch.open = order.wants.size();
  batch.arrival = std::exchange(next_arrival_, next_arrival_ + batch.open);
  batch.width = order.levels.front()->layout.width();
  batch.charge_bytes = order.target == Target::lease ? plan_.slots.slot_bytes(batch.width) : 0;
  batch.deadline = deadlines_.emplace(order.deadline, &batch);
  batch.requests.reserve(batch.open);
  for (const std::uint32_t index : serving_order(order)) {
    const BrickWant& want = order.wants[index];
    Request& request = batch.requests.emplace_back();
    request.key = {order.levels[want.level]->id, want.node};
    request.needs_slot = order.target != Target::host;
    request.visible = order.visible;
    request.batch = &batch;
    request.index = index;
    request.level = want.level;
    request.priority = want.priority;
  }
  batch.claim = {batch.requests.front().priority, batch.width};
  batch.order = std::move(order);
  client.batched_requests += batch.open;
  batched_requests_ += batch.open;
  counters_.open_requests += batch.open;
  requeue(batch);
  reconsider_ = true;
}

void Scheduler::cancel(ClientId client, BatchId id, std::span<const std::uint32_t> indices) {
  auto& batches = clients_.at(client).batches;
  const auto found = batches.find(id);
  if (found == batches.end()) return;
  Batch& batch = found->second;
  const auto error = std::make_shared<Error>(ErrorCode::cancelled, "the request was cancelled");
  std::vector<bool> chosen(batch.requests.size(), indices.empty());
  for (const std::uint32_t index : indices) {
    if (index < chosen.size()) chosen[index] = true;
  }
  for (Request& request : batch.requests) {
    if (chosen[request.index] && request.state != State::answered) fail(request, error);
  }
  requeue(batch);
}

void Scheduler::fail_batches(const std::function<bool(const BatchOrder&)>& chosen, const SharedError& error) {
  for (const auto& [deadline, batch] : deadlines_) {
    if (chosen(batch->order)) refuse_open(*batch, error);
  }
}

std::size_t Scheduler::release(ClientId client_id, std::span<const std::uint64_t> leases) {
  Client& client = clients_.at(client_id);
  std::size_t unknown = 0;
  for (const std::uint64_t lease : leases) {
    if (const auto slot = leases_.remove(client_id, LeaseId{lease})) {
      client.charged_bytes -= slots_.bytes(*slot);
      slots_.let_go(*slot);
    } else {
      ++unknown;
    }
  }
  reconsider_ = true;
  return unknown;
}

Evicted Scheduler::evict(const LevelFilter& chosen, bool gpu_only) {
  const auto host_bytes = [&] {
    return blocks().counters().used_bytes + blocks().tiles().counters().used_bytes;
  };
  Evicted evicted{slots_.used_bytes(), host_bytes()};
  evicted.held_bricks = slots_.evict_all(chosen);
  if (!gpu_only) loader_.evict_blocks(chosen);
  evicted.gpu_bytes -= slots_.used_bytes();
  evicted.host_bytes -= host_bytes();
  return evicted;
}

void Scheduler::finish_upload(std::size_t lane, const SharedError& error) {
  loader_.finish_upload(lane, error);
  deliver_arrivals();
  reconsider_ = true;
}

void Scheduler::finish_derive(JobId id, const DeriveResult& result) {
  deriver_.finish(id, result);
  deliver_arrivals();
  deliver_chunks();
}

Work Scheduler::advance(TimePoint now) {
  now_ = now;
  guard_working_sets();
  if (loader_.shares().set_time(now)) reconsider_ = true;
  if (reservation_.end_if_due(now)) reconsider_ = true;
  loads_left_ = kLoadsPerAdvance;
  for (bool moved = true; moved;) {
    moved = admit();
    moved = loader_.collect() || moved;
    deliver_arrivals();
    moved = deriver_.advance() || moved;
    deliver_chunks();
    moved = loader_.start_uploads(work_.uploads) || moved;
    deliver_arrivals();
    if (Waiter* starved = loader_.starved()) step_back(*static_cast<Request*>(starved)->batch);
    // Last, so that a batch with no time to wait still gets the bricks that are resident.
    for (auto due = deadlines_.begin(); due != deadlines_.end() && due->first <= now; ++due) {
      if (due->second->open > 0) refuse_open(*due->second, timeout_error(*due->second));
    }
    moved = moved || reconsider_;
  }
  loader_.start_reads(work_.reads);
  loader_.start_packing(work_.packs);
  deriver_.dispatch(work_.derives);
  flush_answers();
  first_arrival_in_advance_ = next_arrival_;
  reconsider_ = work_.more;
  return std::exchange(work_, {});
}

/// Sweeps spare what was used lately, as long as a client is there that holds leases or lately asked for
/// some.
void Scheduler::guard_working_sets() {
  const auto periods = std::min<std::int64_t>((now_ - period_start_) / kPeriod, 2);
  if (periods > 0) period_start_ = now_;
  period_ += static_cast<std::uint64_t>(periods);
  const bool active = std::ranges::any_of(clients_, [&](const auto& entry) {
    const Client& client = entry.second;
    return client.charged_bytes > 0 || (client.leased_in_period && *client.leased_in_period + 1 >= period_);
  });
  for (LruClock* clock : {&slots_.clock(), &loader_.block_clock()}) {
    for (std::int64_t i = 0; i < periods; ++i) clock->begin_period();
    clock->set_guarding(active);
  }
}

std::optional<TimePoint> Scheduler::next_deadline() const {
  if (deadlines_.empty()) return std::nullopt;
  const TimePoint never = TimePoint::max();
  return std::min({deadlines_.begin()->first, reservation_.deadline().value_or(never),
                   blocks().tiles().shares().when_next_is_slow().value_or(never)});
}

void Scheduler::deliver_arrivals() {
  for (const Arrival& arrival : loader_.take_arrivals()) {
    if (arrival.waiter->keeps_block) {
      deriver_.receive(arrival);
      continue;
    }
    auto& request = static_cast<Request&>(*arrival.waiter);
    if (request.state != State::loading) {
      // An earlier arrival failed its all-or-nothing batch, or made it step back.
      if (arrival.slot) slots_.let_go(*arrival.slot);
    } else if (!arrival.error) {
      stop_loading(request);
      fulfil(request, arrival.slot, arrival.zero);
    } else if (level_of(request)->derived && arrival.error->code() == ErrorCode::not_found &&
               ++request.losses < kMaxLosses) {
      Deriver::forget(level_of(request));
      if (request.batch->order.all_or_nothing) step_back(*request.batch);
      queue_again(request);
    } else {
      fail(request, arrival.error);
    }
  }
}

void Scheduler::deliver_chunks() {
  for (const Arrival& arrival : deriver_.take_arrivals()) {
    auto& request = static_cast<Request&>(*arrival.waiter);
    if (request.state != State::deriving) continue;
    if (arrival.error) {
      fail(request, arrival.error);
    } else {
      queue_again(request);
    }
  }
}

void Scheduler::fail(Request& request, const SharedError& error) {
  if (request.batch->order.all_or_nothing) {
    refuse_open(*request.batch, error);
  } else {
    refuse(request, error);
  }
}

void Scheduler::stop_loading(Request& request) {
  Batch& batch = *request.batch;
  loader_.leave(request);
  if (batch.order.target == Target::lease) {
    batch.client->charged_bytes -= batch.charge_bytes;
    --batch.loading_leases;
    --batch.client->loading_leases;
    --loading_leases_[width_class(batch.width)];
  }
  reconsider_ = true;
}

/// Takes over the hold on `slot`.
void Scheduler::fulfil(Request& request, std::optional<SlotId> slot, bool zero) {
  Batch& batch = *request.batch;
  if (slot) batch.client->charged_bytes += batch.charge_bytes;
  if (!batch.order.all_or_nothing) {
    grant(request, slot, zero);
    return;
  }
  request.state = State::gathered;
  request.slot = slot;
  batch.claim.slots = std::min<std::uint64_t>(batch.claim.slots, batch.requests.size() - ++batch.gathered);
  if (batch.gathered < batch.requests.size()) return;
  reservation_.withdraw(batch.claim);
  reconsider_ = reconsider_ || !waiting_.empty();
  for (Request& each : batch.requests) grant(each, each.slot, !each.slot);
}

void Scheduler::grant(Request& request, std::optional<SlotId> slot, bool zero) {
  const Batch& batch = *request.batch;
  Answer granted{.zero = zero,
                 .skipped = !zero && !slot && request.needs_slot,
                 .range = level_of(request)->range_of(request.key.node)};
  if (slot && batch.order.target == Target::lease) {
    granted.lease = leases_.add(batch.client->id, *slot);
    granted.offset = slots_.offset(*slot);
    batch.client->leased_in_period = period_;
  } else if (slot) {
    slots_.let_go(*slot);
  }
  counters_.zero_bricks += zero ? 1 : 0;
  counters_.skipped_bricks += granted.skipped ? 1 : 0;
  answer(request, std::move(granted));
}

/// Makes an open request hold nothing.
void Scheduler::withdraw(Request& request) {
  Batch& batch = *request.batch;
  if (request.state == State::loading) stop_loading(request);
  if (request.state == State::gathered) --batch.gathered;
  if (request.state == State::deriving) {
    deriver_.leave(request);
    --batch.deriving;
  }
  if (const auto slot = std::exchange(request.slot, std::nullopt)) {
    slots_.let_go(*slot);
    batch.client->charged_bytes -= batch.charge_bytes;
  }
  request.state = State::queued;
  reconsider_ = true;
}

void Scheduler::refuse(Request& request, const SharedError& error) {
  withdraw(request);
  const ErrorCode code = error->code();
  ++(code == ErrorCode::cancelled   ? counters_.cancelled
     : code == ErrorCode::timed_out ? counters_.timed_out
                                    : counters_.failed);
  reservation_.withdraw(request.batch->claim);
  answer(request, {.error = error});
}

void Scheduler::refuse_open(Batch& batch, const SharedError& error) {
  for (Request& request : batch.requests) {
    if (request.state != State::answered) refuse(request, error);
  }
  waiting_.remove(batch);
}

void Scheduler::answer(Request& request, Answer answer) {
  Batch& batch = *request.batch;
  request.state = State::answered;
  answer.index = request.index;
  if (batch.answers.empty()) {
    with_answers_.push_back(&batch);
    batch.answers.reserve(std::min<std::size_t>(batch.open, 1024));
  }
  batch.answers.push_back(std::move(answer));
  --batch.open;
  --counters_.open_requests;
}

SharedError Scheduler::timeout_error(const Batch& batch) const {
  const bool reading =
      std::ranges::any_of(batch.requests, [](const Request& r) { return r.state == State::loading; });
  const std::uint64_t charged = batch.client->charged_bytes;
  std::string cause =
      batch.deriving > 0 ? "its level was still being derived" : "the bricks were still being loaded";
  if (!reading && batch.deriving == 0 && batch.considered) {
    cause = charged + batch.needed_bytes.value_or(batch.charge_bytes) > plan_.quota_bytes
                ? fmt::format("this client holds {} of its quota of {}; release some bricks first",
                              size_text(charged), size_text(plan_.quota_bytes))
                : "the slots that it needs are leased";
  }
  return std::make_shared<Error>(ErrorCode::timed_out, "the batch timed out: " + cause);
}

/// The only place where batches end, so that no step before it meets a dangling request.
void Scheduler::flush_answers() {
  for (Batch* batch : with_answers_) {
    Client& client = *batch->client;
    work_.replies.push_back(
        {client.id, batch->id, std::exchange(batch->answers, {}), batch->order.submitted});
    if (batch->open > 0) continue;
    waiting_.remove(*batch);
    deadlines_.erase(batch->deadline);
    client.batched_requests -= batch->requests.size();
    batched_requests_ -= batch->requests.size();
    client.batches.erase(BatchId{batch->id});
  }
  with_answers_.clear();
}

}  // namespace brickcache
