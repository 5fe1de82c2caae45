#include "client/paging/working_set.h"

#include <algorithm>
#include <map>

namespace brickcache {
namespace {

using std::chrono::steady_clock;

// A brick that goes unused for this many frames is given back. It stays in the daemon's cache.
constexpr std::uint64_t kKeepFrames = 60;
constexpr std::size_t kMaxPending = 2048;
constexpr std::chrono::seconds kRetryAfter{2};
constexpr std::chrono::hours kNoTimeout{24};

/// Coarse before fine, and all of it before a client's ordinary requests.
BrickRequest request_for(PageKey key) {
  return {brick_in(key), level_in(key), static_cast<Priority>(kVisiblePriority + level_in(key))};
}

std::size_t left_of(std::size_t limit, std::size_t taken) {
  return limit - std::min(limit, taken);
}

}  // namespace

WorkingSet::WorkingSet(Volume volume, Shelf shelf)
    : volume_(std::move(volume)),
      shelf_(std::move(shelf)),
      max_pages_(kMaxHeldBricks + std::min<std::size_t>(
                                      shelf_.cells > 0 ? shelf_.cells : volume_.info().levels[0].quota_bricks,
                                      kMaxHeldBricks)) {
  for (std::size_t cell = shelf_.cells; cell > 0; --cell)
    free_cells_.push_back(static_cast<std::uint32_t>(cell));
}

WorkingSet::~WorkingSet() {
  for (Order& order : orders_) order.batch.cancel();
  for (Entry& entry : entries_) next_.leases.push_back(std::move(entry.lease));
  release_all(next_.leases);
}

void WorkingSet::set_visible(std::optional<ValueRange> values) {
  if (std::exchange(visible_, values) == values) return;
  status_.complete = false;
  for (Entry& entry : entries_) {
    const bool skipped = entry.page.key != 0 && entry.page.place == shading::bc_no_voxels;
    if (skipped && (!values || values->overlaps(entry.page.range))) drop(entry);
  }
}

void WorkingSet::learn(const Feedback& feedback, Share share) {
  const bool in_slots = shelf_.cells == 0;
  std::size_t share_bricks = in_slots ? share.bricks : shelf_.cells;
  if (steady_clock::now() < squeezed_until_) share_bricks = std::min(share_bricks, squeezed_share_);
  std::size_t used_bricks = 0;
  for (std::size_t id = 0; id < entries_.size(); ++id) {
    Entry& entry = entries_[id];
    // An entry that is newer than the frame has only its id in common with the page that was used.
    if ((feedback.used[id / 32] >> id % 32 & 1) == 0 || entry.last_used > feedback.frame) continue;
    entry.last_used = feedback.frame;
    used_bricks += entry.takes_room() ? 1 : 0;
  }
  status_ = {.frame = feedback.frame, .coarsening = feedback.coarsening, .error = nullptr};
  std::vector<Key> wanted = new_misses(feedback);
  cancel_unwanted(feedback.frame);
  drop_unused(feedback.frame, wanted.size(), share_bricks);

  // What was dropped counts until it has been given back, or the daemon would keep the new requests waiting.
  const std::size_t leaving = in_slots ? next_.leases.size() + share.returning : 0;
  const std::size_t most = room(left_of(share_bricks, leaving));
  const bool all_in_use =
      pending_.empty() && leaving == 0 && std::ranges::none_of(entries_, [&](const Entry& entry) {
        return entry.page.key != 0 && entry.last_used > feedback.frame;
      });
  const bool overflowed = all_in_use && (held_ > share_bricks || (most == 0 && !wanted.empty()));
  status_.complete = status_.missing_bricks == 0;
  status_.leased_bricks = held_;
  if (overflowed && (volume_.info().levels.size() == 1 || coarsening_.exhausted())) {
    status_.error = std::make_shared<Error>(
        ErrorCode::over_limit,
        in_slots ? "the view does not fit its share of the quota, and can go no coarser: give the daemon "
                   "more --gpu-memory, or enough --host-memory to derive levels"
                 : "the view does not fit its atlas, and can go no coarser: give it a larger one, or the "
                   "daemon enough --host-memory to derive levels");
  }
  // A frame from before the last change says nothing about the present setting.
  if (feedback.coarsening == coarsening_.factor()) {
    if (overflowed) {
      coarsening_.overflowed();
    } else if (status_.complete) {
      coarsening_.completed(used_bricks, share_bricks);
    }
  }
  // On their way to cells, bricks hold slots for a frame.
  const std::size_t passing =
      in_slots ? most
               : left_of(std::min(left_of(share.bricks, share.returning), shelf_.most_arrivals),
                         leases_ + pending_.size());
  ask(std::move(wanted), std::min({most, passing, kMaxPending - pending_.size()}), feedback.frame);
}

std::vector<WorkingSet::Key> WorkingSet::new_misses(const Feedback& feedback) {
  const auto now = steady_clock::now();
  std::erase_if(failures_, [&](const auto& failure) { return failure.second.retry + kRetryAfter < now; });
  std::vector<Key> missed;
  for (const Key miss : feedback.misses) {
    if (miss == 0) continue;
    missed.push_back(miss & ~kFallbackBit);
    // A picture can be complete without the coarser bricks that it would fall back on.
    if (const auto failure = failures_.find(miss); failure != failures_.end())
      status_.error = failure->second.error;
  }
  std::ranges::sort(missed);
  missed.erase(std::ranges::unique(missed).begin(), missed.end());
  status_.missing_bricks = missed.size();
  std::vector<Key> keys;
  for (const Key key : missed) {
    const auto failure = failures_.find(key);
    if (const auto pending = pending_.find(key); pending != pending_.end()) {
      pending->second.last_missed = feedback.frame;
    } else if (!ids_.contains(key) && (failure == failures_.end() || failure->second.retry < now)) {
      keys.push_back(key);
    }
  }
  return keys;
}

void WorkingSet::cancel_unwanted(std::uint64_t frame) {
  std::map<Order*, std::vector<std::uint32_t>> unwanted;
  for (auto& [key, pending] : pending_) {
    if (pending.last_missed < frame && !std::exchange(pending.cancelled, true))
      unwanted[pending.order].push_back(pending.index);
  }
  for (const auto& [order, indices] : unwanted) order->batch.cancel(indices);
}

/// How many more may be asked for. Each could turn out to need a slot.
std::size_t WorkingSet::room(std::size_t share_bricks) const {
  return std::min(left_of(share_bricks, held_ + pending_.size()),
                  left_of(max_pages_, ids_.size() + pending_.size()));
}

void WorkingSet::drop_unused(std::uint64_t frame, std::size_t wanted, std::size_t share_bricks) {
  const std::size_t coarsest = volume_.info().levels.size() - 1;
  std::vector<Entry*> unused;
  for (Entry& entry : entries_) {
    if (entry.page.key == 0 || entry.last_used >= frame) continue;
    // The coarsest brick is what a sudden turn falls back on.
    if (entry.last_used + kKeepFrames < frame && level_in(entry.page.key) < coarsest) {
      drop(entry);
    } else {
      unused.push_back(&entry);
    }
  }
  // Room is made ahead of need: what is dropped now can be used only from the next frame on.
  wanted += share_bricks / 8;
  const auto short_of_room = [&] { return held_ > share_bricks || room(share_bricks) < wanted; };
  if (!short_of_room()) return;
  std::ranges::sort(unused, {}, [&](const Entry* entry) {
    return std::pair(level_in(entry->page.key) == coarsest, entry->last_used);
  });
  for (auto next = unused.begin(); next != unused.end() && short_of_room(); ++next) {
    if ((*next)->takes_room() || ids_.size() + pending_.size() + wanted > max_pages_) drop(**next);
  }
}

void WorkingSet::ask(std::vector<Key> keys, std::size_t most, std::uint64_t frame) {
  std::ranges::sort(keys, std::greater());
  if (keys.size() > most) {
    // Derived bricks may be long in coming, and must leave some of the room to those of level 0.
    const auto stored = std::ranges::find(keys, 0, level_in);
    const auto waiting = static_cast<std::size_t>(
        std::ranges::count_if(pending_, [](const auto& each) { return level_in(each.first) > 0; }));
    const std::size_t half = (most + pending_.size()) / 2;
    const std::size_t for_derived =
        std::max(half - std::min(half, waiting), most - std::min<std::size_t>(most, keys.end() - stored));
    keys.erase(keys.begin() +
                   std::min<std::ptrdiff_t>(static_cast<std::ptrdiff_t>(for_derived), stored - keys.begin()),
               stored);
    keys.resize(std::min(keys.size(), most));
  }
  if (keys.empty()) return;
  std::vector<BrickRequest> requests(keys.size());
  std::ranges::transform(keys, requests.begin(), request_for);
  Order& order = orders_.emplace_back(
      Order{volume_.acquire_async(requests, {false, kNoTimeout, visible_, false}), std::move(keys)});
  for (std::uint32_t index = 0; index < order.keys.size(); ++index)
    pending_[order.keys[index]] = {&order, index, frame};
}

bool WorkingSet::receive(steady_clock::time_point deadline) {
  for (Order& order : orders_) {
    do {
      const auto patience = std::chrono::ceil<std::chrono::milliseconds>(
          std::max(deadline, steady_clock::now()) - steady_clock::now());
      for (BrickResult& result : order.batch.wait_for(patience)) take(order, std::move(result));
    } while (!order.batch.done() && steady_clock::now() < deadline);
  }
  orders_.remove_if([](const Order& order) { return order.batch.done(); });
  return orders_.empty();
}

void WorkingSet::squeeze() {
  const auto now = steady_clock::now();
  squeezed_share_ = now < squeezed_until_ ? std::min(squeezed_share_, held_ * 3 / 4) : held_ * 3 / 4;
  if (now >= squeezed_until_)
    squeeze_ = std::min<std::chrono::seconds>(2 * squeeze_, std::chrono::minutes(5));
  squeezed_until_ = now + squeeze_;
}

void WorkingSet::note_failure(Key key, const std::shared_ptr<const Error>& error) {
  const ErrorCode code = error->code();
  if (code == ErrorCode::no_room && shelf_.cells == 0 && held_ > 1) return squeeze();
  // With cells, the view's own slots come free with its next frame.
  const bool passing = code == ErrorCode::cancelled || code == ErrorCode::timed_out ||
                       (code == ErrorCode::no_room && shelf_.cells > 0 && leases_ > 0);
  if (!passing) failures_[key] = {error, steady_clock::now() + kRetryAfter};
}

void WorkingSet::take(const Order& order, BrickResult result) {
  const Key key = order.keys[result.index];
  pending_.erase(key);
  if (result.error) return note_failure(key, result.error);
  failures_.erase(key);
  // It was invisible under a range that has changed since.
  if (result.skipped && (!visible_ || visible_->overlaps(result.range))) return;
  if (free_ids_.empty()) {
    free_ids_.push_back(static_cast<std::uint32_t>(entries_.size()));
    entries_.emplace_back();
  }
  const std::uint32_t id = ids_[key] = free_ids_.back();
  free_ids_.pop_back();
  Change page{.key = key, .range = result.range};
  if (!result.skipped) {
    page.slot_offset = result.lease.offset();
    page.zero = result.lease.zero();
    if (shelf_.cells > 0 && !page.zero) {
      page.coding = {volume_.info().type, page.range};
      page.cell = free_cells_.back();
      free_cells_.pop_back();
    }
    page.place =
        shelf_.cells > 0 ? shelf_.place_of(page.cell) : static_cast<std::uint32_t>(page.slot_offset / 256);
  }
  entries_[id] = {page, std::move(result.lease)};
  held_ += entries_[id].takes_room() ? 1 : 0;
  leases_ += entries_[id].takes_room() ? 1 : 0;
  changed_ = true;
}

void WorkingSet::drop(Entry& entry) {
  held_ -= entry.takes_room() ? 1 : 0;
  if (entry.page.cell != 0) free_cells_.push_back(entry.page.cell);
  if (entry.last_used != kNotYetShown) next_.went.push_back(entry.page);
  if (entry.lease && entry.takes_room()) next_.leases.push_back(std::move(entry.lease));
  ids_.erase(entry.page.key);
  free_ids_.push_back(static_cast<std::uint32_t>(&entry - entries_.data()));
  entry = {};
  changed_ = true;
}

std::optional<WorkingSet::Update> WorkingSet::take_update(std::uint64_t frame) {
  if (!std::exchange(changed_, false)) return std::nullopt;
  for (std::uint32_t id = 0; id < entries_.size(); ++id) {
    Entry& entry = entries_[id];
    const Change& page = entry.page;
    if (page.key == 0) continue;
    next_.pages.push_back({std::bit_cast<shading::uvec2>(page.key), page.place, id, page.range.lo,
                           page.range.hi, page.coding.gain, static_cast<float>(page.coding.base)});
    if (entry.last_used != kNotYetShown) continue;
    // One frame's grace: it counts as used until a frame that could have used it has been heard from.
    entry.last_used = frame;
    next_.came.push_back(page);
    if (page.cell != 0) next_.leases.push_back(std::move(entry.lease));
  }
  leases_ -= next_.leases.size();
  return std::exchange(next_, {});
}

std::optional<std::uint32_t> WorkingSet::id_of(PageKey key) const {
  const auto found = ids_.find(key);
  if (found == ids_.end() || entries_[found->second].last_used == kNotYetShown) return std::nullopt;
  return found->second;
}

}  // namespace brickcache
