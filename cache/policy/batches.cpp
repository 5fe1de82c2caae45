#include "cache/policy/batches.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/sort/pdqsort/pdqsort.hpp>
#include <limits>

namespace brickcache {
namespace {

// A read of so many bricks goes block by block.
constexpr std::size_t kBulkBricks = 64;

Purpose purpose_of(const BatchOrder& order) {
  if (!order.boxes.empty()) return order.tile ? Purpose::read_tile : Purpose::read_block;
  if (order.target == Target::lease) return Purpose::lease;
  if (order.target == Target::host) return Purpose::preload_to_host;
  return order.opportunistic ? Purpose::promote : Purpose::preload_to_slots;
}

bool is_stream(const OpenBatch& batch) {
  return batch.order.bulk && (batch.purpose == Purpose::lease || batch.purpose == Purpose::preload_to_slots);
}

Grid<TileUnit> cells_of(const BatchOrder& order) {
  return {order.tile.value_or(VoxelCoord::all(order.levels.front()->layout.brick().size))};
}

/// Makes a want of each box. A read that cannot stay in the pool is a scan.
void plan_borrowing(BatchOrder& order, std::uint64_t pool_bytes) {
  const Level& level = *order.levels.front();
  const LevelLayout& layout = level.layout;
  const auto lies_inside = [&](const VoxelBox& box) { return !box.empty() && (box & layout.box()) == box; };
  if (const auto& tile = order.tile;
      tile && (level.derived || !lies_inside({{}, *tile}) ||
               (layout.tile() ? tile != layout.tile() : layout.bytes_of({{}, *tile}) > kMaxStripBytes)))
    throw Error(ErrorCode::bad_request, "the level has no tiles of " + shape_text(*tile));
  const Grid<TileUnit> cells = cells_of(order);
  for (const VoxelBox& box : order.boxes) {
    if (!lies_inside(box) || cells.cells_touching(box).count() != 1)
      throw Error(ErrorCode::bad_request,
                  "the box " + to_string(box) + " is not in one tile or brick of the level");
    order.wants.push_back({NodeId::of_brick(layout.brick().covering(box).lo)});
  }
  order.bulk = order.tile ? order.boxes.size() * layout.bytes_of({{}, *order.tile}) > pool_bytes / 2
                          : order.boxes.size() >= kBulkBricks;
}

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
    throw Error(ErrorCode::bad_request, "an all-or-nothing batch cannot skip bricks");
  }
  if (order.opportunistic && order.target != Target::gpu)
    throw Error(ErrorCode::bad_request, "only a preload to the GPU can be opportunistic");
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
  const bool by_block = order.bulk && !order.tile;
  std::vector<__uint128_t> ranks;
  ranks.reserve(order.wants.size());
  for (const BrickWant& want : order.wants) {
    __uint128_t rank = static_cast<std::uint32_t>(std::numeric_limits<Priority>::max() - want.priority);
    rank = rank << 16 | (by_block ? want.level : 0U);
    rank = rank << 64 | (by_block ? want.node.bits() : 0U);
    ranks.push_back(rank << 32 | ranks.size());
  }
  boost::sort::pdqsort_branchless(ranks.begin(), ranks.end());
  return {ranks.begin(), ranks.end()};
}

}  // namespace

const SharedLevel& Request::level() const {
  return batch->order.levels[level_index];
}

std::size_t Request::position() const {
  return static_cast<std::size_t>(this - batch->requests.data());
}

Urgency Request::urgency() const {
  return {priority, batch->arrival + position()};
}

const VoxelBox& Request::box() const {
  return batch->order.boxes[index];
}

VoxelBox Request::cell() const {
  const Grid<TileUnit> cells = cells_of(batch->order);
  return cells.cell(cells.cells_touching(box()).lo) & level()->layout.box();
}

void Batches::check_limits(const OfClient& client, std::size_t requests) const {
  if (client.batches.size() >= kMaxOpenBatches || client.requests + requests > kMaxQueuedBricks) {
    throw Error(ErrorCode::over_limit,
                fmt::format("a client may have {} batches open, with {} bricks in all: wait for some to end",
                            kMaxOpenBatches, kMaxQueuedBricks));
  }
  if (requests_ + requests > plan_.max_queued_bricks && client.requests + requests > kAssuredQueuedBricks) {
    throw Error(
        ErrorCode::over_limit,
        fmt::format(
            "all clients together may have {} bricks in open batches: wait for some to end, or keep to {}",
            plan_.max_queued_bricks, kAssuredQueuedBricks));
  }
}

void Batches::add(Accounts::Account& account, BatchId id, BatchOrder order) {
  if (find(account.id, id) != nullptr)
    throw Error(ErrorCode::protocol, "the id of an open batch was used again");
  if (!order.boxes.empty()) plan_borrowing(order, plan_.pool.bytes());
  validate(order);
  const auto known = clients_.find(account.id);
  const OfClient none;
  check_limits(known == clients_.end() ? none : known->second, order.wants.size());
  OfClient& client = clients_[account.id];
  OpenBatch& batch = client.batches[id];
  batch.id = id;
  batch.account = &account;
  batch.purpose = purpose_of(order);
  batch.open = order.wants.size();
  batch.arrival = std::exchange(next_arrival_, next_arrival_ + batch.open);
  batch.width = order.levels.front()->layout.width();
  batch.charge_bytes = allowances_of(batch.purpose).leases ? plan_.slots.slot_bytes(batch.width) : 0;
  batch.deadline = deadlines_.emplace(order.deadline, &batch);
  batch.requests.reserve(batch.open);
  for (const std::uint32_t index : serving_order(order)) {
    const BrickWant& want = order.wants[index];
    Request& request = batch.requests.emplace_back();
    request.key = {order.levels[want.level]->id, want.node};
    request.purpose = batch.purpose;
    request.visible = order.visible;
    request.batch = &batch;
    request.index = index;
    request.level_index = want.level;
    request.priority = want.priority;
  }
  batch.claim = {batch.requests.front().priority, batch.width};
  batch.order = std::move(order);
  client.requests += batch.open;
  streams_ += is_stream(batch) ? 1 : 0;
  requests_ += batch.open;
  open_requests_ += batch.open;
  requeue(batch);
}

OpenBatch* Batches::find(ClientId client, BatchId id) {
  const auto owner = clients_.find(client);
  if (owner == clients_.end()) return nullptr;
  const auto found = owner->second.batches.find(id);
  return found == owner->second.batches.end() ? nullptr : &found->second;
}

std::vector<OpenBatch*> Batches::of_client(ClientId client) {
  std::vector<OpenBatch*> batches;
  if (const auto owner = clients_.find(client); owner != clients_.end()) {
    for (auto& [id, batch] : owner->second.batches) batches.push_back(&batch);
  }
  return batches;
}

std::size_t Batches::requests_of(ClientId client) const {
  const auto owner = clients_.find(client);
  return owner == clients_.end() ? 0 : owner->second.requests;
}

void Batches::requeue(OpenBatch& batch) {
  while (batch.next < batch.requests.size() && batch.requests[batch.next].state != Request::State::queued)
    ++batch.next;
  if (batch.next < batch.requests.size()) {
    line_.put(batch, batch.requests[batch.next].urgency());
  } else {
    line_.remove(batch);
  }
}

void Batches::answer(Request& request, Answer answer) {
  OpenBatch& batch = *request.batch;
  request.state = Request::State::answered;
  answer.index = request.index;
  if (batch.answers.empty()) {
    with_answers_.push_back(&batch);
    batch.answers.reserve(std::min<std::size_t>(batch.open, batch.loading > 0 ? 64 : 1024));
  }
  batch.answers.push_back(std::move(answer));
  --batch.open;
  --open_requests_;
}

std::vector<Reply> Batches::take_replies() {
  std::vector<Reply> replies;
  for (OpenBatch* batch : with_answers_) {
    const ClientId id = batch->account->id;
    replies.push_back({id, batch->id, std::exchange(batch->answers, {}), batch->order.submitted});
    if (batch->open > 0) continue;
    line_.remove(*batch);
    deadlines_.erase(batch->deadline);
    OfClient& client = clients_.at(id);
    client.requests -= batch->requests.size();
    streams_ -= is_stream(*batch) ? 1 : 0;
    requests_ -= batch->requests.size();
    client.batches.erase(BatchId{batch->id});
    if (client.batches.empty()) clients_.erase(id);
  }
  with_answers_.clear();
  return replies;
}

void Batches::check_invariants() const {
  using enum Request::State;
  std::size_t open = 0;
  for (const auto& [deadline, batch] : deadlines_) {
    const auto count = [&requests = batch->requests](Request::State state) {
      return static_cast<std::size_t>(std::ranges::count(requests, state, &Request::state));
    };
    for (const Request& request : batch->requests) {
      invariant(request.is_linked() == ((request.state == loading && request.way != Request::Way::device) ||
                                        request.state == deriving),
                "a request that waits is with its load, its tile or its goal");
    }
    invariant(count(loading) == batch->loading && count(deriving) == batch->deriving &&
                  count(answered) + batch->open == batch->requests.size(),
              "a batch's totals add up");
    invariant(bool(batch->place) == (count(queued) > 0), "a batch waits while a request of it is queued");
    const std::size_t waiting = count(queued) + batch->deriving;
    invariant(!batch->order.all_or_nothing || waiting == 0 || waiting == batch->requests.size(),
              "an all-or-nothing batch holds nothing while it waits");
    open += batch->open;
  }
  invariant(open == open_requests_, "the request totals add up");
}

}  // namespace brickcache
