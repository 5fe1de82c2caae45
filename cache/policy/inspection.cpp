// The scheduler's part that only looks: figures for the operator, and the invariants for tests.
#include "cache/policy/scheduler.h"

namespace brickcache {

std::vector<ClientUsage> Scheduler::client_usage() const {
  std::vector<ClientUsage> usage;
  usage.reserve(clients_.size());
  for (const auto& [id, client] : clients_)
    usage.push_back({id, client.charged_bytes, client.batched_requests, client.interactive});
  return usage;
}

/// Work piles up in front of the slowest stage. So bricks that wait for a lane come first, and otherwise the
/// earliest stage that is busy.
Stage Scheduler::holding_stage() const {
  if (counters_.open_requests == 0) return Stage::idle;
  const bool copying = loader_.copying_bricks() > 0;
  if (copying && loader_.ready_bricks() > 0) return Stage::uploading;
  if (blocks().tiles().jobs() > 0) return Stage::reading;
  if (deriver_.jobs() > 0) return Stage::deriving;
  if (blocks().packing_jobs() > 0) return Stage::packing;
  return copying ? Stage::uploading : Stage::leases;
}

CacheCounters Scheduler::counters() const {
  CacheCounters all = counters_;
  const TileTier& tiles = loader_.blocks().tiles();
  all.gpu.evictions = slots_.evictions();
  all.gpu.used_bytes = slots_.used_bytes();
  all.host = loader_.blocks().counters();
  all.tiles = tiles.counters();
  all.packed = loader_.blocks().packed();
  all.uploads = loader_.counters();
  all.resident_bricks = slots_.bricks();
  all.derived_chunks = deriver_.chunks_built();
  all.leases = leases_.size();
  all.clients = clients_.size();
  const std::uint64_t uploading = loader_.ready_bricks() + loader_.copying_bricks();
  all.queues = {waiting_.size(), loader_.loads() - uploading, deriver_.tasks(), blocks().packing_jobs(),
                uploading};
  return all;
}

void Scheduler::check_invariants() const {
  std::uint64_t holds = loader_.check_invariants() + leases_.size();
  deriver_.check_invariants();
  std::uint64_t open = 0;
  std::array<std::uint64_t, kWidthClasses> loading{};
  for (const auto& [id, client] : clients_) {
    std::uint64_t charged = 0;
    for (const auto& [lease, slot] : leases_.owned_by(id)) charged += slots_.bytes(slot);
    for (const auto& [batch_id, batch] : client.batches) {
      std::size_t queued = 0;
      for (const Request& request : batch.requests) {
        const bool is_loading = request.state == State::loading;
        const bool has_slot = request.state == State::gathered && request.slot;
        invariant(request.is_linked() == (is_loading || request.state == State::deriving),
                  "a request that waits is with its load or its goal");
        charged += is_loading || has_slot ? batch.charge_bytes : 0;
        holds += has_slot ? 1 : 0;
        loading[width_class(batch.width)] += is_loading && batch.charge_bytes > 0 ? 1 : 0;
        queued += request.state == State::queued ? 1 : 0;
        open += request.state == State::answered ? 0 : 1;
      }
      invariant(bool(batch.place) == (queued > 0), "a batch waits while a request of it is queued");
      invariant(!batch.order.all_or_nothing || queued + batch.deriving == 0 ||
                    queued + batch.deriving == batch.requests.size(),
                "an all-or-nothing batch holds nothing while it waits");
    }
    invariant(charged == client.charged_bytes && charged <= plan_.quota_bytes, "a client keeps to its quota");
  }
  invariant(holds == slots_.check_invariants(), "each hold on a slot is a lease, a gathered brick or a copy");
  invariant(open == counters_.open_requests && loading == loading_leases_, "the request totals add up");
}

}  // namespace brickcache
