#include "cache/policy/tiers/extent_pool.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {

ExtentPool::ExtentPool(const ArenaPlan& plan, std::function<void(Extent&)> evicted)
    : plan_(plan), evicted_(std::move(evicted)) {
  for (std::uint64_t i = 0; i < plan.segments; ++i) {
    add_gap(plan.offset + i * plan.segment_bytes, plan.segment_bytes);
  }
}

bool ExtentPool::place(Extent& extent, std::uint64_t bytes, bool for_sweep) {
  bytes = round_up(bytes, kAlignmentBytes);
  invariant(!extent.placed && bytes <= plan_.segment_bytes, "an extent is placed once, and fits a segment");
  if (!has_gap(bytes) && !make_gap(bytes, clock_.spare_after(for_sweep))) return false;
  occupy(extent, gaps_.lower_bound({bytes, 0})->second, bytes, for_sweep);
  return true;
}

bool ExtentPool::place_in_cell(Extent& extent, std::uint64_t bytes, std::uint64_t cell_bytes,
                               bool for_sweep) {
  bytes = round_up(bytes, kAlignmentBytes);
  cell_bytes = round_up(cell_bytes, kAlignmentBytes);
  invariant(!extent.placed && bytes <= cell_bytes, "an extent is placed once, and fits its cell");
  const std::uint64_t cells = plan_.segment_bytes / cell_bytes;
  using Rank = std::pair<bool, std::uint64_t>;
  std::optional<std::pair<Rank, std::uint64_t>> best;
  for (std::uint64_t i = 0; i < plan_.segments * cells; ++i) {
    const std::uint64_t offset = plan_.offset + i / cells * plan_.segment_bytes + i % cells * cell_bytes;
    const std::vector<Extent*> there = extents_in(offset, bytes);
    if (std::ranges::any_of(there, &Extent::held)) continue;
    Rank newest;
    for (const Extent* each : there)
      newest = std::max(newest, eviction_rank(*each, clock_.spare_after(for_sweep)));
    if (!best || newest < best->first) best = {newest, offset};
  }
  if (!best) return false;
  evict(extents_in(best->second, bytes));
  occupy(extent, best->second, bytes, for_sweep);
  return true;
}

std::vector<Extent*> ExtentPool::extents_in(std::uint64_t offset, std::uint64_t bytes) const {
  std::vector<Extent*> extents;
  for (auto range = std::prev(ranges_.upper_bound(offset));
       range != ranges_.end() && range->first < offset + bytes; ++range) {
    if (range->second.owner != nullptr) extents.push_back(range->second.owner);
  }
  return extents;
}

/// Requires that those bytes lie in a gap.
void ExtentPool::occupy(Extent& extent, std::uint64_t offset, std::uint64_t bytes, bool for_sweep) {
  const auto gap = std::prev(ranges_.upper_bound(offset));
  const std::uint64_t start = gap->first;
  const std::uint64_t end = start + gap->second.bytes;
  remove_gap(gap);
  if (start < offset) add_gap(start, offset - start);
  if (offset + bytes < end) add_gap(offset + bytes, end - offset - bytes);
  ranges_[offset] = {bytes, &extent};
  extent.offset = offset;
  extent.placed = true;
  extent.swept = for_sweep;
  used_bytes_ += bytes;
}

bool ExtentPool::has_gap(std::uint64_t bytes) const {
  return gaps_.lower_bound({bytes, 0}) != gaps_.end();
}

bool ExtentPool::has_room_for_two(std::uint64_t bytes) const {
  const auto first = gaps_.lower_bound({bytes, 0});
  return first != gaps_.end() &&
         (std::next(first) != gaps_.end() || first->first >= 2 * round_up(bytes, kAlignmentBytes));
}

void ExtentPool::transfer(Extent& from, Extent& to) {
  hold(from);
  to.offset = from.offset;
  to.last_use = from.last_use;
  to.swept = from.swept;
  to.placed = std::exchange(from.placed, false);
  ranges_.at(to.offset).owner = &to;
}

void ExtentPool::hold(Extent& extent) {
  if (extent.is_linked()) evictable_.remove(extent);
}

void ExtentPool::let_go(Extent& extent) {
  hold(extent);
  evictable_.push_newest(extent, clock_.next());
}

void ExtentPool::free(Extent& extent) {
  if (!extent.placed) return;
  hold(extent);
  extent.placed = false;
  std::uint64_t offset = extent.offset;
  std::uint64_t bytes = ranges_.at(offset).bytes;
  used_bytes_ -= bytes;
  const auto next = ranges_.erase(ranges_.find(offset));
  if (!starts_segment(offset) && std::prev(next)->second.owner == nullptr) {
    offset = std::prev(next)->first;
    bytes += std::prev(next)->second.bytes;
    remove_gap(std::prev(next));
  }
  if (!starts_segment(offset + bytes) && next->second.owner == nullptr) {
    bytes += next->second.bytes;
    remove_gap(next);
  }
  add_gap(offset, bytes);
}

void ExtentPool::add_gap(std::uint64_t offset, std::uint64_t bytes) {
  ranges_[offset] = {bytes, nullptr};
  gaps_.emplace(bytes, offset);
}

void ExtentPool::remove_gap(Ranges::iterator gap) {
  gaps_.erase({gap->second.bytes, gap->first});
  ranges_.erase(gap);
}

/// Widens a window from `centre`, always over the older neighbour, until it spans `bytes`. Empty if held
/// extents or the segment's ends stop it short.
std::vector<Extent*> ExtentPool::victims_around(const Extent& centre, std::uint64_t bytes,
                                                std::uint64_t spare_after, bool take_spared) const {
  const auto usable = [&](const Range& range) {
    return range.owner == nullptr ||
           (!range.owner->held() && (take_spared || !eviction_rank(*range.owner, spare_after).first));
  };
  const auto rank = [&](const Range& range) {
    return range.owner == nullptr ? std::pair(false, std::uint64_t{0})
                                  : eviction_rank(*range.owner, spare_after);
  };
  auto first = ranges_.find(centre.offset);
  if (!usable(first->second)) return {};
  auto end = std::next(first);
  std::vector<Extent*> victims{first->second.owner};
  for (std::uint64_t spanned = first->second.bytes; spanned < bytes;) {
    const bool left = !starts_segment(first->first) && usable(std::prev(first)->second);
    const bool right = !starts_segment(first->first + spanned) && usable(end->second);
    if (!left && !right) return {};
    const bool go_left = left && (!right || rank(std::prev(first)->second) < rank(end->second));
    const Range& taken = go_left ? (--first)->second : (end++)->second;
    spanned += taken.bytes;
    if (taken.owner != nullptr) victims.push_back(taken.owner);
  }
  return victims;
}

bool ExtentPool::make_gap(std::uint64_t bytes, std::uint64_t spare_after) {
  std::vector<Extent*> victims;
  const auto find = [&](bool take_spared) {
    return evictable_.find_victim(spare_after, [&](const Extent& centre) {
      victims = victims_around(centre, bytes, spare_after, take_spared);
      return !victims.empty();
    });
  };
  if (find(false) == nullptr) find(true);
  evict(victims);
  return !victims.empty();
}

bool ExtentPool::evict_first(const std::function<bool(const Extent&)>& accept) {
  Extent* victim = evictable_.find_victim(LruClock::kNever, accept);
  if (victim != nullptr) evict({victim});
  return victim != nullptr;
}

void ExtentPool::evict_all(const std::function<bool(const Extent&)>& accept) {
  std::vector<Extent*> victims;
  for (const auto& [offset, range] : ranges_) {
    if (range.owner != nullptr && !range.owner->held() && accept(*range.owner))
      victims.push_back(range.owner);
  }
  evict(victims);
}

void ExtentPool::evict(const std::vector<Extent*>& victims) {
  for (Extent* victim : victims) {
    free(*victim);
    ++evictions_;
    evicted_(*victim);
  }
}

std::size_t ExtentPool::check_invariants() const {
  std::uint64_t end = plan_.offset;
  std::uint64_t used = 0;
  std::size_t placed = 0;
  std::size_t evictable = 0;
  bool after_gap = false;
  for (const auto& [offset, range] : ranges_) {
    invariant(offset == end, "ranges cover the arena without overlap");
    invariant((offset - plan_.offset) % plan_.segment_bytes + range.bytes <= plan_.segment_bytes,
              "no range crosses a segment's end");
    end += range.bytes;
    if (range.owner == nullptr) {
      invariant(gaps_.contains({range.bytes, offset}), "a gap is indexed");
      invariant(!after_gap || starts_segment(offset), "neighbouring gaps are merged");
    } else {
      invariant(range.owner->placed && range.owner->offset == offset, "an extent knows its place");
      used += range.bytes;
      ++placed;
      evictable += range.owner->held() ? 0 : 1;
    }
    after_gap = range.owner == nullptr;
  }
  invariant(end == plan_.offset + plan_.bytes() && used == used_bytes_ && evictable == evictable_.size() &&
                placed + gaps_.size() == ranges_.size(),
            "the arena's totals add up");
  return placed;
}

}  // namespace brickcache
