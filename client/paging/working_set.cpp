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

std::uint16_t level_in(std::uint64_t key) {
  return static_cast<std::uint16_t>((key >> 3 * DeviceView::kKeyBits) - 1);
}

/// Coarse before fine, and all of it before a client's ordinary requests.
BrickRequest request_for(std::uint64_t key) {
  const auto part = [&](int axis) {
    return static_cast<std::int64_t>(key >> (2 - axis) * DeviceView::kKeyBits &
                                     ((1U << DeviceView::kKeyBits) - 1));
  };
  return {BrickCoord::per_axis(part), level_in(key), static_cast<Priority>(kVisiblePriority + level_in(key))};
}

}  // namespace

WorkingSet::WorkingSet(Volume volume, std::size_t max_pages)
    : volume_(std::move(volume)), max_pages_(max_pages) {}

WorkingSet::~WorkingSet() {
  for (Order& order : orders_) order.batch.cancel();
  for (Entry& entry : entries_) dropped_.push_back(std::move(entry.lease));
  release_all(dropped_);
}

void WorkingSet::set_visible(std::optional<ValueRange> values) {
  if (std::exchange(visible_, values) == values) return;
  status_.complete = false;
  for (Entry& entry : entries_) {
    const bool skipped = entry.page.key != 0 && entry.page.voxels == nullptr;
    if (skipped && (!values || values->overlaps(entry.page.range))) drop(entry);
  }
}

void WorkingSet::learn(const PageTable::Feedback& feedback, std::size_t share_bricks) {
  if (steady_clock::now() < squeezed_until_) share_bricks = std::min(share_bricks, squeezed_share_);
  std::size_t used_leases = 0;
  for (std::size_t id = 0; id < entries_.size(); ++id) {
    Entry& entry = entries_[id];
    // An entry that is newer than the frame has only its id in common with the page that was used.
    if (feedback.used[id] == 0 || entry.last_used > feedback.frame) continue;
    entry.last_used = feedback.frame;
    used_leases += entry.takes_quota() ? 1 : 0;
  }
  status_ = {.frame = feedback.frame, .coarsening = feedback.coarsening, .error = nullptr};
  std::vector<Key> wanted = new_misses(feedback);
  cancel_unwanted(feedback.frame);
  drop_unused(feedback.frame, wanted.size(), share_bricks);

  // What was dropped counts until it has been given back, or the daemon would keep the new requests waiting.
  const std::size_t most = room(share_bricks - std::min(share_bricks, dropped_leases_));
  const bool all_in_use =
      pending_.empty() && dropped_leases_ == 0 && std::ranges::none_of(entries_, [&](const Entry& entry) {
        return entry.page.key != 0 && entry.last_used > feedback.frame;
      });
  const bool overflowed = all_in_use && (leased_ > share_bricks || (most == 0 && !wanted.empty()));
  status_.complete = status_.missing_bricks == 0;
  status_.leased_bricks = leased_;
  if (overflowed && (volume_.info().levels.size() == 1 || coarsening_.exhausted())) {
    status_.error = std::make_shared<Error>(
        ErrorCode::over_limit,
        "the view does not fit its share of the quota, and can go no coarser: give the daemon "
        "more --gpu-memory, or enough --host-memory to derive levels");
  }
  // A frame from before the last change says nothing about the present setting.
  if (feedback.coarsening == coarsening_.factor()) {
    if (overflowed) {
      coarsening_.overflowed();
    } else if (status_.complete) {
      coarsening_.completed(used_leases, share_bricks);
    }
  }
  ask(std::move(wanted), std::min(most, kMaxPending - pending_.size()), feedback.frame);
}

std::vector<WorkingSet::Key> WorkingSet::new_misses(const PageTable::Feedback& feedback) {
  const auto now = steady_clock::now();
  std::erase_if(failures_, [&](const auto& failure) { return failure.second.retry + kRetryAfter < now; });
  std::vector<Key> missed;
  for (const Key miss : feedback.misses) {
    if (miss == 0) continue;
    missed.push_back(miss & ~DeviceView::kFallbackBit);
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
  const auto left = [&](std::size_t limit, std::size_t taken) {
    return limit - std::min(limit, taken + pending_.size());
  };
  return std::min(left(share_bricks, leased_), left(max_pages_, ids_.size()));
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
  const auto short_of_room = [&] { return leased_ > share_bricks || room(share_bricks) < wanted; };
  if (!short_of_room()) return;
  std::ranges::sort(unused, {}, [&](const Entry* entry) {
    return std::pair(level_in(entry->page.key) == coarsest, entry->last_used);
  });
  for (auto next = unused.begin(); next != unused.end() && short_of_room(); ++next) {
    if ((*next)->takes_quota() || ids_.size() + pending_.size() + wanted > max_pages_) drop(**next);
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
  squeezed_share_ = now < squeezed_until_ ? std::min(squeezed_share_, leased_ * 3 / 4) : leased_ * 3 / 4;
  if (now >= squeezed_until_)
    squeeze_ = std::min<std::chrono::seconds>(2 * squeeze_, std::chrono::minutes(5));
  squeezed_until_ = now + squeeze_;
}

void WorkingSet::take(const Order& order, BrickResult result) {
  const Key key = order.keys[result.index];
  pending_.erase(key);
  if (result.error) {
    const ErrorCode code = result.error->code();
    if (code == ErrorCode::no_room && leased_ > 1) {
      squeeze();
    } else if (code != ErrorCode::cancelled && code != ErrorCode::timed_out)
      failures_[key] = {result.error, steady_clock::now() + kRetryAfter};
    return;
  }
  failures_.erase(key);
  // It was invisible under a range that has changed since.
  if (result.skipped && (!visible_ || visible_->overlaps(result.range))) return;
  if (free_ids_.empty()) {
    free_ids_.push_back(static_cast<std::uint32_t>(entries_.size()));
    entries_.emplace_back();
  }
  const std::uint32_t id = ids_[key] = free_ids_.back();
  free_ids_.pop_back();
  const void* voxels = result.skipped ? nullptr : result.lease.data();
  entries_[id] = {{key, voxels, result.range, id}, std::move(result.lease)};
  leased_ += entries_[id].takes_quota() ? 1 : 0;
  changed_ = true;
}

void WorkingSet::drop(Entry& entry) {
  leased_ -= entry.takes_quota() ? 1 : 0;
  dropped_leases_ += entry.takes_quota() ? 1 : 0;
  ids_.erase(entry.page.key);
  free_ids_.push_back(entry.page.id);
  dropped_.push_back(std::move(entry.lease));
  entry = {};
  changed_ = true;
}

const std::vector<DeviceView::Page>* WorkingSet::changed_pages(std::uint64_t frame) {
  if (!std::exchange(changed_, false)) return nullptr;
  pages_.clear();
  for (Entry& entry : entries_) {
    if (entry.page.key == 0) continue;
    // One frame's grace: it counts as used until a frame that could have used it has been heard from.
    if (entry.last_used == kNotYetShown) entry.last_used = frame;
    pages_.push_back(entry.page);
  }
  return &pages_;
}

void WorkingSet::give_back(CudaStream stream) {
  release_all(dropped_, stream);
  dropped_.clear();
  dropped_leases_ = 0;
}

}  // namespace brickcache
