// The whole policy as one state machine. It has no thread, clock or I/O: events go in, and `advance`
// returns what to do next. So a test can replay it from a seed.
//
// Invariant: every request gets exactly one answer, by its batch's deadline at the latest.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "cache/policy/admission.h"
#include "cache/policy/look_ups.h"

namespace brickcache {

struct Work {
  std::vector<SealChange> seals;  ///< These come first.
  std::vector<ReadJob> reads;
  std::vector<DeriveJob> derives;
  std::vector<DecodeJob> decodes;
  std::vector<Upload> uploads;
  std::vector<Reply> replies;
  bool more = false;  ///< Call `advance` again soon, even if nothing happens.
};

class Scheduler {
 public:
  explicit Scheduler(const MemoryPlan& plan) : parts_(plan) {}

  ClientId add_client() { return parts_.accounts.add(); }

  /// Cancels the client's batches, and ends its loans. Its leases stay: its kernels may still be reading
  /// them.
  void stop_serving(ClientId id);

  /// Ends the client's leases too.
  void remove_client(ClientId id);

  /// While any client is interactive, nothing is decoded or cut on the GPU.
  void set_interactive(ClientId id, bool interactive);

  /// Throws as `Batches::add` does.
  void submit(ClientId client, BatchId id, BatchOrder order);

  LookUps::Found look_up(ClientId client, std::span<const LookUps::Wanted> boxes) {
    return look_ups_.find(client, boxes);
  }

  /// Answers whatever is still open in the batch, or among these wants of it. It may have ended already.
  void cancel(ClientId client, BatchId id, std::span<const std::uint32_t> indices = {});

  /// Answers whatever is still open in the batches that are `chosen`.
  void fail_batches(const std::function<bool(const BatchOrder&)>& chosen, const SharedError& error);

  /// Returns how many of the ids were not live leases of this client. Those change nothing.
  std::size_t release(ClientId client, std::span<const std::uint64_t> leases);

  /// `used` is what the client has read again without a loan.
  void take_back(ClientId client, std::span<const std::uint64_t> loans, std::span<const SealChange> used);

  void finish_read(JobId id, ReadResult result, TimePoint now);
  void finish_decode(std::size_t lane, const DecodeResult& result) { parts_.shipper.finish(lane, result); }
  void finish_upload(std::size_t lane, const SharedError& error = {});
  void finish_derive(JobId id, const DeriveResult& result);

  /// Evicts what nobody holds of the chosen levels.
  Evicted evict(const LevelFilter& chosen, bool gpu_only);

  /// Of those that the plan has readers for.
  void use_cores(std::size_t cores) { parts_.host.shares.use_cores(cores); }

  /// So much of the host pool, from its start, has its pages and is pinned. By default all of it.
  void set_ready_bytes(std::uint64_t bytes) { parts_.host.ready.set_bytes(bytes); }

  std::uint64_t wanted_ready_bytes() const;

  /// Call it after clearing a level's `surveying`.
  void reconsider() { reconsider_ = true; }

  /// Call it after any event, and at `next_deadline`.
  Work advance(TimePoint now);
  std::optional<TimePoint> next_deadline() const;

  std::uint64_t bytes_to_read(LevelId stored) const { return parts_.deriver.bytes_to_read(stored); }
  CacheCounters counters() const;
  std::vector<ClientUsage> client_usage() const;
  Stage holding_stage() const;
  const SlotPool& slots() const { return parts_.slots; }
  const HostTier& host() const { return parts_.host; }

  /// Recomputes every total from scratch. For use right after `advance`.
  void check_invariants() const;

 private:
  void guard_working_sets();
  bool step(Work& work);

  PolicyParts parts_;
  Courier courier_{parts_};
  Admission admission_{parts_, courier_};
  LookUps look_ups_{parts_};
  std::vector<Reply> replies_;  // To clients that are no longer served.
  bool reconsider_ = false;
};

}  // namespace brickcache
