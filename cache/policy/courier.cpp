#include "cache/policy/courier.h"

#include <algorithm>

namespace brickcache {

bool Courier::answer_if_known(Request& request) {
  const Level& level = *request.level();
  const bool zero = request.purpose == Purpose::read_tile
                        ? level.zeros.contains(level.layout.brick().covering(request.cell()))
                        : level.known_zero(request.key.node);
  if (!zero) {
    if (!request.visible) return false;
    const ValueRange range = level.range_of(request.key.node);
    if (range == ValueRange::all() || request.visible->overlaps(range)) return false;
  }
  fulfil(request, std::nullopt, zero);
  return true;
}

bool Courier::wait_if_underived(Request& request) {
  const SharedLevel& level = request.level();
  if (!level->derived || level->known_zero(request.key.node) ||
      (request.needs_slot() && parts_.slots.find(request.key)) ||
      Deriver::has_chunks(*level, request.key.node)) {
    return false;
  }
  request.state = State::deriving;
  ++request.batch->deriving;
  parts_.deriver.join(request, level);
  return true;
}

void Courier::skip(Request& request) {
  Answer skipped{.skipped = true, .range = request.level()->range_of(request.key.node)};
  if (allowances_of(request.purpose).borrows) skipped.loan = Answer::Loan();

  parts_.batches.answer(request, std::move(skipped));
}

bool Courier::start(Request& request) {
  OpenBatch& batch = *request.batch;
  const Allowances allowed = allowances_of(batch.purpose);
  const auto slot = allowed.needs_slot ? parts_.slots.find(request.key) : std::nullopt;
  const bool resident = slot && !parts_.loader.copying(request.key);
  if (allowed.needs_slot && batch.purpose != Purpose::promote && !std::exchange(request.counted, true))
    ++(resident ? counters_.gpu.hits : counters_.gpu.misses);
  // Reads take turns: a long one does not keep those that came later waiting for its end.
  Manner manner = Manner::of(
      batch.purpose, batch.order.bulk,
      allowed.borrows ? Urgency{request.priority, parts_.batches.next_arrival()} : request.urgency());
  if (resident) {
    parts_.slots.hold(*slot, manner.scan);
    fulfil(request, slot, false);
    return false;
  }
  // A range is not known of a brick that stays packed.
  manner.stocking = manner.stocking && !request.visible;
  manner.batch_bytes = std::min(batch.requests.size() * parts_.plan.slots.slot_bytes(batch.width),
                                allowed.leases ? parts_.plan.quota_bytes : UINT64_MAX);
  begin_loading(request);
  if (batch.purpose == Purpose::read_tile) {
    parts_.host.tiles.join(request, request.level(), request.cell(), manner);
  } else {
    parts_.loader.join(request, request.level(), manner);
  }
  return true;
}

bool Courier::start_on_device(Request& request) {
  OpenBatch& batch = *request.batch;
  const Urgency urgency{request.priority, parts_.batches.next_arrival()};
  if (!parts_.device_reads.join(request, Manner::of(batch.purpose, batch.order.bulk, urgency))) return false;
  request.way = Request::Way::device;
  ++batch.on_device;
  begin_loading(request);
  return true;
}

void Courier::begin_loading(Request& request) {
  OpenBatch& batch = *request.batch;
  const Allowances allowed = allowances_of(batch.purpose);
  request.state = State::loading;
  ++batch.loading;
  promoting_ += batch.purpose == Purpose::promote ? 1 : 0;
  if (allowed.leases) parts_.accounts.begin_loading(*batch.account, batch.width, batch.charge_bytes);
  if (allowed.borrows) parts_.loans.charge(batch.account->id, loan_for(request).charge_bytes());
}

void Courier::stop_loading(Request& request) {
  OpenBatch& batch = *request.batch;
  const Allowances allowed = allowances_of(batch.purpose);
  if (request.way == Request::Way::device) {
    parts_.device_reads.leave(request);
    --batch.on_device;
  } else if (batch.purpose == Purpose::read_tile) {
    parts_.host.tiles.leave(request, request.cell());
  } else {
    parts_.loader.leave(request);
  }
  request.state = State::queued;
  --batch.loading;
  promoting_ -= batch.purpose == Purpose::promote ? 1 : 0;
  if (allowed.leases) parts_.accounts.end_loading(*batch.account, batch.width, batch.charge_bytes);
  if (allowed.borrows) parts_.loans.refund(batch.account->id, loan_for(request).charge_bytes());
  if (request.way == Request::Way::device) request.way = Request::Way::readers;
  news_ = true;
}

void Courier::deliver() {
  for (const Arrival& arrival : parts_.loader.take_arrivals())
    arrival.waiter->purpose == Purpose::derive ? parts_.deriver.receive(arrival) : receive(arrival);
  for (const TileArrival& arrival : parts_.host.tiles.take_arrivals()) receive(arrival);
  while (const auto arrival = parts_.device_reads.next_arrival()) receive(*arrival);
  for (const Arrival& arrival : parts_.deriver.take_arrivals()) {
    auto& request = static_cast<Request&>(*arrival.waiter);
    if (request.state != State::deriving) continue;
    arrival.error ? fail(request, arrival.error) : queue_again(request);
  }
}

void Courier::receive(const Arrival& arrival) {
  auto& request = static_cast<Request&>(*arrival.waiter);
  const bool pinned = request.keeps_block() && !arrival.zero && !arrival.error;
  if (request.state != State::loading) {
    // An earlier arrival failed its all-or-nothing batch, or made it step back.
    if (arrival.slot) parts_.slots.let_go(*arrival.slot);
    if (pinned) parts_.loans.let_go(loan_for(request));
  } else if (pinned) {
    lend(request, {arrival.block.offset, parts_.host.blocks.seal(*request.level(), request.key.node)},
         arrival.block.box, false);
  } else if (!arrival.error) {
    stop_loading(request);
    fulfil(request, arrival.slot, arrival.zero);
  } else if (request.level()->derived && arrival.error->code() == ErrorCode::not_found &&
             ++request.losses < kMaxLosses) {
    Deriver::forget(request.level());
    if (request.batch->order.all_or_nothing) step_back(*request.batch);
    queue_again(request);
  } else {
    fail(request, arrival.error);
  }
}

void Courier::receive(const TileArrival& arrival) {
  auto& request = static_cast<Request&>(*arrival.waiter);
  const auto damage = std::ranges::find_if(
      arrival.damage, [&](const Damage& each) { return !(each.box & request.box()).empty(); });
  const bool waits = request.state == State::loading;
  if (arrival.place && (!waits || damage != arrival.damage.end())) parts_.loans.let_go(loan_for(request));
  if (!waits) return;
  if (damage != arrival.damage.end()) return refuse(request, damage->error);
  if (arrival.place) return lend(request, *arrival.place, request.cell(), !arrival.damage.empty());
  stop_loading(request);
  grant(request, std::nullopt, true);
}

void Courier::receive(const DeviceReads::Arrived& arrival) {
  Request& request = *arrival.request;
  if (arrival.refused) return queue_again(request);
  if (arrival.zero) {
    stop_loading(request);
    return grant(request, std::nullopt, true);
  }
  lend(request, parts_.device.lend({request.key.level, request.cell()}), request.cell(), false);
}

Loans::Loan Courier::loan_for(const Request& request) {
  using enum Loans::Kind;
  return {request.batch->account->id, request.level(), request.cell(),
          request.way == Request::Way::device ? device_tile
          : request.keeps_block()             ? block
                                              : tile};
}

void Courier::lend(Request& request, SealChange place, const VoxelBox& array, bool damaged) {
  const LoanId id = parts_.loans.lend(loan_for(request), parts_.now);
  stop_loading(request);
  parts_.batches.answer(request,
                        {.offset = place.offset, .loan = Answer::Loan{id, place.seal, array, damaged}});
}

void Courier::step_back(OpenBatch& batch) {
  for (Request& request : batch.requests) {
    if (request.state == State::loading || request.state == State::gathered) withdraw(request);
  }
  batch.next = 0;
  parts_.batches.requeue(batch);
}

void Courier::queue_again(Request& request) {
  OpenBatch& batch = *request.batch;
  withdraw(request);
  batch.next = std::min(batch.next, request.position());
  parts_.batches.requeue(batch);
}

/// Takes over the hold on `slot`.
void Courier::fulfil(Request& request, std::optional<SlotId> slot, bool zero) {
  OpenBatch& batch = *request.batch;
  if (slot) batch.account->charged_bytes += batch.charge_bytes;
  if (!batch.order.all_or_nothing) return grant(request, slot, zero);
  request.state = State::gathered;
  request.slot = slot;
  batch.claim.slots = std::min<std::uint64_t>(batch.claim.slots, batch.requests.size() - ++batch.gathered);
  if (batch.gathered < batch.requests.size()) return;
  parts_.reservation.withdraw(batch.claim);
  news_ = news_ || !parts_.batches.line().empty();
  for (Request& each : batch.requests) grant(each, each.slot, !each.slot);
}

void Courier::grant(Request& request, std::optional<SlotId> slot, bool zero) {
  const Allowances allowed = allowances_of(request.purpose);
  Answer granted{.zero = zero,
                 .skipped = !zero && !slot && allowed.needs_slot,
                 .range = request.level()->range_of(request.key.node)};
  if (allowed.borrows) granted.loan = Answer::Loan();
  if (slot && allowed.leases) {
    granted.lease = parts_.accounts.lease(*request.batch->account, *slot);
    granted.offset = parts_.slots.offset(*slot);
  } else if (slot) {
    parts_.slots.let_go(*slot);
  }
  counters_.zero_bricks += zero && !allowed.borrows ? 1 : 0;
  counters_.skipped_bricks += granted.skipped ? 1 : 0;
  parts_.batches.answer(request, std::move(granted));
}

/// Makes an open request hold nothing.
void Courier::withdraw(Request& request) {
  OpenBatch& batch = *request.batch;
  if (request.state == State::loading) stop_loading(request);
  if (request.state == State::gathered) --batch.gathered;
  if (request.state == State::deriving) {
    parts_.deriver.leave(request);
    --batch.deriving;
  }
  if (const auto slot = std::exchange(request.slot, std::nullopt)) {
    parts_.slots.let_go(*slot);
    batch.account->charged_bytes -= batch.charge_bytes;
  }
  request.state = State::queued;
  news_ = true;
}

void Courier::refuse(Request& request, const SharedError& error) {
  withdraw(request);
  const ErrorCode code = error->code();
  ++(code == ErrorCode::cancelled   ? counters_.cancelled
     : code == ErrorCode::timed_out ? counters_.timed_out
                                    : counters_.failed);
  parts_.reservation.withdraw(request.batch->claim);
  parts_.batches.answer(request, {.error = error});
}

void Courier::fail(Request& request, const SharedError& error) {
  request.batch->order.all_or_nothing ? fail_open(*request.batch, error) : refuse(request, error);
}

void Courier::fail_open(OpenBatch& batch, const SharedError& error) {
  for (Request& request : batch.requests) {
    if (request.state != State::answered) refuse(request, error);
  }
  parts_.batches.requeue(batch);
}

std::size_t Courier::check_invariants() const {
  std::size_t holds = 0;
  std::size_t promoting = 0;
  std::array<std::uint64_t, kWidthClasses> loading{};
  std::map<ClientId, std::uint64_t> charged;
  std::map<ClientId, std::uint64_t> borrowed = parts_.loans.totals().bytes;
  for (const auto& [deadline, batch] : parts_.batches.by_deadline()) {
    for (const Request& request : batch->requests) {
      const bool is_loading = request.state == State::loading;
      const bool has_slot = request.state == State::gathered && request.slot;
      charged[batch->account->id] += is_loading || has_slot ? batch->charge_bytes : 0;
      if (is_loading && allowances_of(request.purpose).borrows)
        borrowed[batch->account->id] += loan_for(request).charge_bytes();
      holds += has_slot ? 1 : 0;
    }
    loading[width_class(batch->width)] += batch->charge_bytes > 0 ? batch->loading : 0;
    promoting += batch->purpose == Purpose::promote ? batch->loading : 0;
  }
  for (const auto& [id, account] : parts_.accounts.all()) {
    for (const auto& [lease, slot] : parts_.accounts.leases().owned_by(id))
      charged[id] += parts_.slots.bytes(slot);
    invariant(charged[id] == account.charged_bytes && charged[id] <= parts_.plan.quota_bytes,
              "a client keeps to its quota");
    invariant(borrowed[id] == parts_.loans.charged_bytes(id), "a client is charged for what it borrows");
  }
  for (std::size_t i = 0; i < kWidthClasses; ++i)
    invariant(loading[i] == parts_.accounts.loading_leases(std::size_t{1} << i), "the loading leases add up");
  invariant(promoting == promoting_, "the promotions add up");
  return holds;
}

}  // namespace brickcache
