// The whole policy as one state machine. It has no thread, clock or I/O: events go in, and `advance`
// returns what to do next. So a test can replay it from a seed.
//
// Invariants:
// - Every request gets exactly one answer, by its batch's deadline at the latest.
// - A client's leases and the requests admitted towards more never pass its quota.
// - Nothing that waits for a slot holds anything. When a brick is ready and every slot is held, its batch
//   steps back to the queue: it gives up its blocks and, if it is all-or-nothing, the slots it has
//   gathered. So only clients' leases can keep a request waiting, and for a term a `Reservation`.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "cache/model/derive_job.h"
#include "cache/model/pack_job.h"
#include "cache/model/read_job.h"
#include "cache/model/upload.h"
#include "cache/policy/batch.h"
#include "cache/policy/counters.h"
#include "cache/policy/deriver.h"
#include "cache/policy/lease_table.h"
#include "cache/policy/loader.h"
#include "cache/policy/reservation.h"

namespace brickcache {

struct Work {
  std::vector<ReadJob> reads;
  std::vector<DeriveJob> derives;
  std::vector<PackJob> packs;
  std::vector<Upload> uploads;
  std::vector<Reply> replies;
  bool more = false;  ///< Call `advance` again soon, even if nothing happens.
};

class Scheduler {
 public:
  explicit Scheduler(const MemoryPlan& plan);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  ClientId add_client();

  /// Cancels the client's batches. Its leases stay: its kernels may still be reading them.
  void stop_serving(ClientId id);

  /// Ends the client's leases too.
  void remove_client(ClientId id);

  /// While any client is interactive, nothing is cut on the GPU.
  void set_interactive(ClientId id, bool interactive);

  /// Throws `bad_request` or `over_limit` if it refuses the batch as a whole, and `protocol` if the id is
  /// in use.
  void submit(ClientId client, BatchId id, BatchOrder order);

  /// Answers whatever is still open in the batch, or among these wants of it. It may have ended already.
  void cancel(ClientId client, BatchId id, std::span<const std::uint32_t> indices = {});

  /// Answers whatever is still open in the batches that are `chosen`.
  void fail_batches(const std::function<bool(const BatchOrder&)>& chosen, const SharedError& error);

  /// Returns how many of the ids were not live leases of this client. Those change nothing.
  std::size_t release(ClientId client, std::span<const std::uint64_t> leases);

  void finish_read(JobId id, ReadResult result) { loader_.finish_read(id, std::move(result)); }
  void finish_packing(JobId id, PackedSizes sizes) { loader_.finish_packing(id, std::move(sizes)); }
  void finish_upload(std::size_t lane, const SharedError& error = {});
  void finish_derive(JobId id, const DeriveResult& result);

  /// Evicts what nobody holds of the chosen levels.
  Evicted evict(const LevelFilter& chosen, bool gpu_only);

  std::uint64_t bytes_to_read(LevelId stored) const { return deriver_.bytes_to_read(stored); }

  /// Of those that the plan has readers for.
  void use_cores(std::size_t cores) { loader_.shares().use_cores(cores); }

  /// Call it after clearing a level's `surveying`.
  void reconsider() { reconsider_ = true; }

  /// Call it after any event, and at `next_deadline`.
  Work advance(TimePoint now);
  std::optional<TimePoint> next_deadline() const;

  // What there is to see, in inspection.cpp.
  CacheCounters counters() const;
  std::vector<ClientUsage> client_usage() const;
  Stage holding_stage() const;
  const SlotPool& slots() const { return slots_; }
  const BlockTier& blocks() const { return loader_.blocks(); }

  /// Recomputes every total from scratch. For use right after `advance`.
  void check_invariants() const;

 private:
  struct Batch;
  struct Client;

  enum class State : std::uint8_t {
    queued,    ///< It waits for quota, or for a slot to be available. It holds nothing.
    deriving,  ///< It waits for its level's chunks to be built. It holds nothing.
    loading,   ///< It is charged to the quota, and waits for a load.
    gathered,  ///< It has its brick, and waits for the rest of an all-or-nothing batch.
    answered,
  };

  struct Request : Waiter {
    Batch* batch = nullptr;
    std::uint32_t index = 0;
    std::uint16_t level = 0;
    Priority priority = 0;
    State state = State::queued;
    std::uint8_t losses = 0;     // Of its level's chunks from the cache folder.
    bool counted = false;        // As a hit or a miss.
    std::optional<SlotId> slot;  // While gathered, unless the brick is zero.
  };

  struct Batch {
    BatchId id{};
    Client* client = nullptr;
    BatchOrder order;
    std::vector<Request> requests;  // Most urgent first.
    std::uint64_t arrival = 0;
    std::size_t width = 1;
    std::uint64_t charge_bytes = 0;  // For each request that may take a slot. 0 in a preload.
    std::size_t next = 0;            // No request before this one is queued.
    std::size_t open = 0;
    std::size_t gathered = 0;
    std::size_t deriving = 0;
    std::size_t loading_leases = 0;
    Reservation::Claim claim;
    std::optional<std::uint64_t> needed_bytes;  // Known after the first look at an all-or-nothing batch.
    bool considered = false;
    bool scanned = false;
    std::vector<Answer> answers;
    std::multimap<TimePoint, Batch*>::iterator deadline;
    UrgencyQueue<Batch>::Place place;
  };

  /// In one round of admission, the client's batches that wait for quota keep others from taking it: those
  /// of lower priority, and a stream also all later streams.
  struct Blockage {
    std::uint64_t round = 0;
    Priority priority = 0;
    bool stream = false;
  };

  struct Client {
    ClientId id{};
    std::map<BatchId, Batch> batches;
    std::uint64_t charged_bytes = 0;
    std::size_t batched_requests = 0;
    std::size_t loading_leases = 0;
    std::optional<std::uint64_t> leased_in_period;
    Blockage blockage;
    bool interactive = false;
  };

  void guard_working_sets();

  // Admission, in admission.cpp.
  bool admit();
  void admit_in_order(Batch& batch);
  void admit_whole(Batch& batch);
  static std::size_t end_of_run(const Batch& batch, std::size_t first);
  bool claim_quota(const Request& first, std::uint64_t bytes) const;
  bool has_room(const Batch& batch) const;
  bool is_kept_out(const Request& request) const;
  bool is_stalled(const Batch& batch) const;
  void start(Request& request);
  void step_back(Batch& batch);
  void requeue(Batch& batch);
  bool answer_if_known(Request& request);
  bool wait_for_chunks(Request& request);
  static const SharedLevel& level_of(const Request& request);
  static bool known_zero(const Request& request);
  static Urgency urgency_of(const Request& request);

  // Answers.
  void deliver_arrivals();
  void deliver_chunks();
  void fail(Request& request, const SharedError& error);
  void queue_again(Request& request);
  void stop_loading(Request& request);
  void fulfil(Request& request, std::optional<SlotId> slot, bool zero);
  void grant(Request& request, std::optional<SlotId> slot, bool zero);
  void withdraw(Request& request);
  void refuse(Request& request, const SharedError& error);
  void refuse_open(Batch& batch, const SharedError& error);
  void answer(Request& request, Answer answer);
  SharedError timeout_error(const Batch& batch) const;
  void flush_answers();

  MemoryPlan plan_;
  std::map<ClientId, Client> clients_;  // Before the loader, whose lists point into the batches.
  SlotPool slots_;
  Loader loader_;
  Deriver deriver_;
  LeaseTable leases_;
  Reservation reservation_{slots_, leases_};
  UrgencyQueue<Batch> waiting_;
  std::multimap<TimePoint, Batch*> deadlines_;
  std::vector<Batch*> with_answers_;
  std::array<std::uint64_t, kWidthClasses> loading_leases_{};
  std::array<std::uint64_t, kWidthClasses> stalled_leases_{};  // Of those, as this round of admission began.
  Work work_;
  CacheCounters counters_;
  std::size_t batched_requests_ = 0;
  std::uint64_t next_client_ = 1;
  std::uint64_t next_arrival_ = 0;
  std::uint64_t first_arrival_in_advance_ = 0;  // Batches from here on are new to this `advance`.
  TimePoint now_;
  TimePoint period_start_;
  std::uint64_t period_ = 0;
  std::uint64_t round_ = 0;
  std::int64_t loads_left_ = 0;  // In this call of `advance`.
  bool reconsider_ = false;
};

}  // namespace brickcache
