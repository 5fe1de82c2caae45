// The open batches of all clients: their requests, their deadlines and their answers.
//
// Invariants:
// - Every request gets exactly one answer.
// - A batch is in line while a request of it is queued.
// - A batch ends only in `take_replies`, so that no step before it meets a dangling request.
#pragma once

#include <map>
#include <vector>

#include "cache/policy/accounts.h"
#include "cache/policy/batch.h"
#include "cache/policy/purpose.h"
#include "cache/policy/reservation.h"
#include "cache/policy/tiers/urgency_queue.h"

namespace brickcache {

struct OpenBatch;

struct Request : Waiter {
  enum class State : std::uint8_t {
    queued,    ///< It waits for quota, or for a slot to be available. It holds nothing.
    deriving,  ///< It waits for its level to be built where it lies. It holds nothing.
    loading,   ///< It is charged to its client, and waits for its brick or its tile.
    gathered,  ///< It has its brick, and waits for the rest of an all-or-nothing batch.
    answered,
  };

  /// Who decodes the tile of a request that borrows one.
  enum class Way : std::uint8_t { open, device, readers };

  OpenBatch* batch = nullptr;
  std::uint32_t index = 0;
  std::uint16_t level_index = 0;
  Priority priority = 0;
  State state = State::queued;
  Way way = Way::open;
  std::uint8_t losses = 0;     ///< Of its level's entries from the cache folder.
  bool counted = false;        ///< As a hit or a miss.
  std::optional<SlotId> slot;  ///< While gathered, unless the brick is zero.

  const SharedLevel& level() const;
  std::size_t position() const;
  Urgency urgency() const;

  // Of a request that borrows: the voxels that it wants, and the tile or the brick's core that they lie in.
  const VoxelBox& box() const;
  VoxelBox cell() const;
};

struct OpenBatch {
  BatchId id{};
  Accounts::Account* account = nullptr;
  BatchOrder order;
  Purpose purpose = Purpose::lease;
  std::vector<Request> requests;  ///< Most urgent first.
  std::uint64_t arrival = 0;
  std::size_t width = 1;
  std::uint64_t charge_bytes = 0;  ///< For each request that may lease a slot.
  std::size_t next = 0;            ///< No request before this one is queued.
  std::size_t open = 0;
  std::size_t deriving = 0;
  std::size_t loading = 0;
  std::size_t on_device = 0;  ///< Of those that are loading.
  std::size_t gathered = 0;
  Reservation::Claim claim;
  std::optional<std::uint64_t> needed_bytes;  ///< Known after the first look at an all-or-nothing batch.
  bool considered = false;
  bool uses_device = false;  ///< Decided at the first look at a batch that borrows.
  bool searched = false;     ///< For resident bricks, beyond the first request that had to wait.
  std::vector<Answer> answers;
  std::multimap<TimePoint, OpenBatch*>::iterator deadline;
  UrgencyQueue<OpenBatch>::Place place;
};

class Batches {
 public:
  explicit Batches(const MemoryPlan& plan) : plan_(plan) {}

  /// Throws `bad_request` or `over_limit` if it refuses the batch as a whole, and `protocol` if the id is in
  /// use.
  void add(Accounts::Account& account, BatchId id, BatchOrder order);

  OpenBatch* find(ClientId client, BatchId id);
  std::vector<OpenBatch*> of_client(ClientId client);
  const std::multimap<TimePoint, OpenBatch*>& by_deadline() const { return deadlines_; }

  /// Puts the batch in line for its first queued request, or takes it out if it has none.
  void requeue(OpenBatch& batch);
  const UrgencyQueue<OpenBatch>& line() const { return line_; }

  /// Later than that of any request so far.
  std::uint64_t next_arrival() { return next_arrival_++; }

  void answer(Request& request, Answer answer);
  std::vector<Reply> take_replies();

  /// The open batches that take bricks to the slots in bulk.
  std::size_t streams() const { return streams_; }
  std::size_t open_requests() const { return open_requests_; }
  std::size_t requests_of(ClientId client) const;

  void check_invariants() const;

 private:
  struct OfClient {
    std::map<BatchId, OpenBatch> batches;
    std::size_t requests = 0;
  };

  void check_limits(const OfClient& client, std::size_t requests) const;

  MemoryPlan plan_;
  std::map<ClientId, OfClient> clients_;
  UrgencyQueue<OpenBatch> line_;
  std::multimap<TimePoint, OpenBatch*> deadlines_;
  std::vector<OpenBatch*> with_answers_;
  std::size_t streams_ = 0;
  std::size_t requests_ = 0;
  std::size_t open_requests_ = 0;
  std::uint64_t next_arrival_ = 0;
};

}  // namespace brickcache
