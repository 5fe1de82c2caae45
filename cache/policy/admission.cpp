#include "cache/policy/admission.h"

#include <fmt/format.h>

#include <algorithm>

#include "proto/byte_size.h"

namespace brickcache {
namespace {

constexpr std::int64_t kLoadsPerTurn = 128;
constexpr std::size_t kMaxPromotions = 256;

// What one read has under way for each reader: a job in hand and the next, or more than one chunk.
constexpr std::uint64_t kReadAheadBytes = 12 * kMiB;
constexpr std::uint64_t kReadAheadChunks = 2;

}  // namespace

void Admission::begin_turn() {
  loads_left_ = kLoadsPerTurn;
}

bool Admission::end_turn() {
  first_new_arrival_ = parts_.batches.next_arrival();
  return std::exchange(more_, false);
}

bool Admission::turn_is_over() {
  more_ = more_ || loads_left_ <= 0;
  return loads_left_ <= 0;
}

void Admission::admit() {
  parts_.accounts.begin_round();
  stalled_leases_ = {};
  if (!parts_.host.shares.stalled_files().empty()) {
    for (const auto& [deadline, batch] : parts_.batches.by_deadline())
      stalled_leases_[width_class(batch->width)] +=
          batch->charge_bytes > 0 && is_stalled(*batch) ? batch->loading : 0;
  }
  std::vector<OpenBatch*> batches;
  batches.reserve(parts_.batches.line().size());
  for (const auto& place : parts_.batches.line()) batches.push_back(place.entry);
  for (OpenBatch* batch : batches) {
    if (std::ranges::any_of(batch->order.levels, &Level::surveying)) continue;
    if (batch->purpose == Purpose::promote) {
      admit_promotions(*batch);
    } else if (allowances_of(batch->purpose).borrows) {
      admit_reads(*batch);
    } else {
      batch->order.all_or_nothing ? admit_whole(*batch) : admit_in_order(*batch);
    }
    batch->considered = true;
    parts_.batches.requeue(*batch);
  }
}

/// A promotion evicts nothing that was used lately, so data that does not fit the slots does not churn them.
void Admission::admit_promotions(OpenBatch& batch) {
  for (Request& request : std::span(batch.requests).subspan(batch.next)) {
    if (request.state != State::queued || courier_.answer_if_known(request)) continue;
    if (courier_.promoting() >= kMaxPromotions || turn_is_over()) return;
    const std::uint64_t spoken_for = courier_.promoting() + parts_.accounts.loading_leases(batch.width);
    if (parts_.slots.vacant(batch.width) <= spoken_for && !parts_.slots.has_stale(batch.width)) {
      courier_.skip(request);
    } else if (!courier_.wait_if_underived(request)) {
      start(request);
    }
  }
}

void Admission::admit_reads(OpenBatch& batch) {
  const Level& level = *batch.order.levels.front();
  const bool of_tiles = batch.purpose == Purpose::read_tile;
  if (!batch.considered) batch.uses_device = of_tiles && parts_.device_reads.suits(batch);
  const std::size_t readers = parts_.host.shares.readers();
  for (Request& request : std::span(batch.requests).subspan(batch.next)) {
    if (request.state != State::queued || courier_.answer_if_known(request) ||
        courier_.wait_if_underived(request))
      continue;
    const VoxelBox cell = request.cell();
    const bool missing = of_tiles && !parts_.host.tiles.knows(level.id, cell);
    if (missing && parts_.host.has_in_blocks(level, level.layout.brick().covering(request.box()))) {
      courier_.skip(request);
      continue;
    }
    const std::uint64_t bytes = level.layout.charge_for(cell);
    const std::size_t with_readers = batch.loading - batch.on_device;
    // Each read may keep the readers busy out of the reserve, so none waits for its client's long or slow
    // one.
    const bool reserve = with_readers < readers && !is_stalled(batch);
    if (turn_is_over()) return;
    // The readers keep a share, so that a working set which fits the host pool ends up there.
    if (batch.uses_device && missing && request.way == Request::Way::open &&
        (with_readers >= readers / 4 || parts_.device.has({level.id, cell})) &&
        parts_.loans.has_room(batch.account->id, 0, false) && courier_.start_on_device(request)) {
      --loads_left_;
      continue;
    }
    // A long queue at the readers would keep them from feeding the device.
    const std::uint64_t ahead =
        batch.on_device > 0 && missing ? 1 : std::max(kReadAheadBytes / bytes, kReadAheadChunks);
    if (with_readers >= readers * ahead || !parts_.loans.has_room(batch.account->id, bytes, reserve)) return;
    start(request);
  }
}

void Admission::admit_in_order(OpenBatch& batch) {
  std::size_t run_end = 0;
  bool may_load = false;
  for (std::size_t i = batch.next; i < batch.requests.size(); ++i) {
    Request& request = batch.requests[i];
    if (request.state != State::queued || courier_.answer_if_known(request) ||
        courier_.wait_if_underived(request))
      continue;
    // A run waits until all of it fits, unless nothing else of the client's is on its way.
    std::size_t together = 1;
    if (i >= run_end) {
      run_end = end_of_run(batch, i);
      may_load = loads_left_ > 0;
      if (batch.account->loading_leases > 0) together = run_end - i;
    }
    if (!claim_quota(request, together * batch.charge_bytes) || is_kept_out(request)) break;
    if ((may_load && has_room(batch)) || (request.needs_slot() && parts_.slots.find(request.key))) {
      start(request);
      continue;
    }
    if (!batch.order.wait_for_slots && request.needs_slot() && parts_.slots.available(batch.width) == 0 &&
        !parts_.loader.uploading(batch.width)) {
      static const auto no_room = std::make_shared<Error>(
          ErrorCode::no_room,
          "other clients lease every slot: give the daemon more --gpu-memory, or a smaller --quota");
      courier_.fail(request, no_room);
      continue;
    }
    more_ = more_ || !may_load;
    // One pass looks further, for bricks that are resident: after the first copies have started, if
    // there is time for that.
    const bool later = !may_load && batch.arrival >= first_new_arrival_ && batch.order.deadline > parts_.now;
    if (batch.searched || later) return;
  }
  batch.searched = true;
}

/// A bulk batch enters a block at a time, or no block would ever be wanted whole.
std::size_t Admission::end_of_run(const OpenBatch& batch, std::size_t first) {
  if (!batch.order.bulk) return first + 1;
  const Request& head = batch.requests[first];
  const int height = batch.order.levels[head.level_index]->layout.block_height();
  std::size_t end = first + 1;
  while (end < batch.requests.size() && batch.requests[end].level_index == head.level_index &&
         batch.requests[end].key.node.ancestor(height) == head.key.node.ancestor(height)) {
    ++end;
  }
  return end;
}

bool Admission::claim_quota(const Request& first, std::uint64_t bytes) const {
  return parts_.accounts.claim(*first.batch->account, bytes, first.priority,
                               !first.batch->order.all_or_nothing);
}

bool Admission::is_stalled(const OpenBatch& batch) const {
  return parts_.host.shares.stalled_files().contains(batch.order.levels.front()->file);
}

/// No more leases are loaded than there are slots for, but those of a stalled file keep no other waiting. A
/// preload hands its slot straight back.
bool Admission::has_room(const OpenBatch& batch) const {
  const Target target = batch.order.target;
  const std::size_t width = width_class(batch.width);
  const std::uint64_t spoken_for =
      target == Target::lease
          ? parts_.accounts.loading_leases(batch.width) - (is_stalled(batch) ? 0 : stalled_leases_[width])
          : 0;
  return target == Target::host || parts_.slots.available(batch.width) > spoken_for;
}

bool Admission::is_kept_out(const Request& request) const {
  return request.batch->order.target == Target::lease &&
         parts_.is_kept_from(request.batch->claim, request.key);
}

void Admission::admit_whole(OpenBatch& batch) {
  if (batch.deriving > 0) return;
  if (batch.order.levels.back()->derived) {
    for (Request& request : batch.requests) courier_.wait_if_underived(request);
  }
  // A batch that is known not to fit its quota yet is not looked through again.
  if (batch.needed_bytes && (batch.deriving > 0 || !claim_quota(batch.requests.front(), *batch.needed_bytes)))
    return;

  std::uint64_t bricks = 0;
  std::uint64_t new_holds = 0;
  for (const Request& request : batch.requests) {
    const auto slot = parts_.slots.find(request.key);
    if (!slot && request.level()->known_zero(request.key.node)) continue;
    ++bricks;
    new_holds += !slot || parts_.slots.holds(*slot) == 0 ? 1 : 0;
  }
  const std::uint64_t bytes = bricks * batch.charge_bytes;
  batch.needed_bytes = bytes;
  if (bytes > parts_.plan.quota_bytes) {
    courier_.fail_open(
        batch,
        std::make_shared<Error>(
            ErrorCode::over_limit,
            fmt::format("{} bricks at once can never fit a client's quota of {} ({} of these bricks)", bricks,
                        size_text(parts_.plan.quota_bytes), parts_.plan.quota_bytes / batch.charge_bytes)));
    return;
  }
  if (batch.deriving > 0 || !claim_quota(batch.requests.front(), bytes)) return;
  batch.claim.slots = new_holds;
  if (new_holds > 0 &&
      new_holds + parts_.reservation.kept_from(batch.claim) > parts_.slots.available(batch.width))
    return parts_.reservation.note_waiting(batch.claim, parts_.now);
  for (Request& request : batch.requests) {
    if (!courier_.answer_if_known(request)) start(request);
  }
}

SharedError Admission::timeout_error(const OpenBatch& batch) const {
  const std::uint64_t charged = batch.account->charged_bytes;
  std::string cause =
      batch.deriving > 0 ? "its level was still being derived" : "the bricks were still being loaded";
  if (batch.loading + batch.deriving == 0 && !allowances_of(batch.purpose).borrows && batch.considered) {
    cause = charged + batch.needed_bytes.value_or(batch.charge_bytes) > parts_.plan.quota_bytes
                ? fmt::format("this client holds {} of its quota of {}; release some bricks first",
                              size_text(charged), size_text(parts_.plan.quota_bytes))
                : "the slots that it needs are leased";
  }
  return std::make_shared<Error>(ErrorCode::timed_out, "the batch timed out: " + cause);
}

}  // namespace brickcache
