#include "cache/policy/tiers/extent_pool.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {

ExtentPool::ExtentPool(const ArenaPlan& plan, Seals& seals, std::function<void(Extent&)> evicted)
    : plan_(plan), seals_(seals), evicted_(std::move(evicted)) {
  add_gap(plan.offset, plan.bytes());
}

bool ExtentPool::place(Extent& extent, std::uint64_t bytes, bool for_scan, std::size_t most_tried) {
  bytes = round_up(bytes, kAlignmentBytes);
  invariant(!extent.placed, "an extent is placed once");
  auto offset = find_gap(extent.kind, bytes);
  if (!offset && make_gap(extent.kind, bytes, clock_.spare_after(for_scan), most_tried))
    offset = find_gap(extent.kind, bytes);
  if (offset) occupy(extent, *offset, bytes, for_scan);
  return offset.has_value();
}

bool ExtentPool::place_in_cell(Extent& extent, std::uint64_t bytes, std::uint64_t cell_bytes, bool for_scan) {
  bytes = round_up(bytes, kAlignmentBytes);
  cell_bytes = round_up(cell_bytes, kAlignmentBytes);
  invariant(!extent.placed && bytes <= cell_bytes, "an extent is placed once, and fits its cell");
  const std::uint64_t cells = plan_.segment_bytes / cell_bytes;
  using Rank = std::pair<bool, std::uint64_t>;
  std::optional<std::pair<Rank, std::uint64_t>> best;
  for (std::uint64_t i = 0; i < plan_.segments * cells; ++i) {
    const std::uint64_t offset = plan_.offset + i / cells * plan_.segment_bytes + i % cells * cell_bytes;
    if (offset + bytes > blocks_end_) break;
    const std::vector<Extent*> there = extents_in(offset, bytes);
    if (std::ranges::any_of(there, &Extent::held)) continue;
    Rank newest;
    for (const Extent* each : there)
      newest = std::max(newest, eviction_rank(*each, clock_.spare_after(for_scan)));
    if (!best || newest < best->first) best = {newest, offset};
  }
  if (!best) return false;
  evict(extents_in(best->second, bytes));
  occupy(extent, best->second, bytes, for_scan);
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
void ExtentPool::occupy(Extent& extent, std::uint64_t offset, std::uint64_t bytes, bool for_scan) {
  const auto gap = std::prev(ranges_.upper_bound(offset));
  const std::uint64_t start = gap->first;
  const std::uint64_t end = start + gap->second.bytes;
  remove_gap(gap);
  if (start < offset) add_gap(start, offset - start);
  if (offset + bytes < end) add_gap(offset + bytes, end - offset - bytes);
  ranges_[offset] = {bytes, &extent};
  extent.offset = offset;
  extent.placed = true;
  extent.scanned = for_scan;
  used_bytes_ += bytes;
  high_water_ = std::max(high_water_, offset + bytes);
}

/// The first place for it between two offsets.
std::optional<std::uint64_t> ExtentPool::fit(Extent::Kind kind, std::uint64_t bytes, std::uint64_t from,
                                             std::uint64_t to) const {
  if (kind != Extent::Kind::tile) {
    if (from + bytes > segment_end(from)) from = segment_end(from);
    to = std::min({to, blocks_end_, segment_end(from)});
  }
  return from + bytes <= to ? std::optional(from) : std::nullopt;
}

/// The smallest, so that memory which has never been used comes last.
std::optional<std::uint64_t> ExtentPool::find_gap(Extent::Kind kind, std::uint64_t bytes) const {
  for (auto gap = gaps_.lower_bound({bytes, 0}); gap != gaps_.end(); ++gap) {
    if (const auto offset = fit(kind, bytes, gap->second, gap->second + gap->first)) return offset;
  }
  return std::nullopt;
}

bool ExtentPool::has_gap_before(std::uint64_t end, std::uint64_t bytes) const {
  const auto offset = find_gap(Extent::Kind::block, bytes);
  return offset && *offset + bytes <= plan_.offset + end;
}

std::uint64_t ExtentPool::seal(Extent& extent) {
  if (extent.seal == 0) extent.seal = seals_.set(extent.offset);
  return extent.seal;
}

void ExtentPool::break_seal(Extent& extent) {
  if (std::exchange(extent.seal, 0) != 0) seals_.clear(extent.offset);
}

bool ExtentPool::touch(std::uint64_t offset, std::uint64_t seal) {
  const auto found = ranges_.find(offset);
  Extent* extent = found == ranges_.end() ? nullptr : found->second.owner;
  if (extent == nullptr || seal == 0 || extent->seal != seal) return false;
  if (!extent->held()) let_go(*extent);
  return true;
}

void ExtentPool::split(Extent& from, Extent& to, std::uint64_t bytes) {
  Range& range = ranges_.at(from.offset);
  const std::uint64_t rest = std::exchange(range, {bytes, &to}).bytes - bytes;
  to.offset = std::exchange(from.offset, from.offset + bytes);
  to.scanned = from.scanned;
  to.placed = true;
  from.placed = rest > 0;
  if (from.placed) ranges_[from.offset] = {rest, &from};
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
  break_seal(extent);
  extent.placed = false;
  give_up(extent.offset, ranges_.extract(extent.offset).mapped().bytes);
}

void ExtentPool::shrink(Extent& extent, std::uint64_t bytes) {
  bytes = round_up(bytes, kAlignmentBytes);
  std::uint64_t& own_bytes = ranges_.at(extent.offset).bytes;
  if (bytes < own_bytes) give_up(extent.offset + bytes, std::exchange(own_bytes, bytes) - bytes);
}

/// Makes a gap of bytes that no range covers.
void ExtentPool::give_up(std::uint64_t offset, std::uint64_t bytes) {
  used_bytes_ -= bytes;
  const auto next = ranges_.upper_bound(offset);
  if (next != ranges_.begin() && std::prev(next)->second.owner == nullptr) {
    offset = std::prev(next)->first;
    bytes += std::prev(next)->second.bytes;
    remove_gap(std::prev(next));
  }
  if (next != ranges_.end() && next->second.owner == nullptr) {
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
/// extents stop it short or, for a block, the segment's ends.
std::vector<Extent*> ExtentPool::victims_around(const Extent& centre, Extent::Kind kind, std::uint64_t bytes,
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
  const bool anywhere = kind == Extent::Kind::tile;
  const std::uint64_t lowest = anywhere ? plan_.offset : segment_end(centre.offset) - plan_.segment_bytes;
  const std::uint64_t highest =
      anywhere ? plan_.offset + plan_.bytes() : std::min(segment_end(centre.offset), blocks_end_);
  if (!usable(first->second) || centre.offset >= highest) return {};
  auto last = first;
  std::vector<Extent*> victims{first->second.owner};
  const auto end = [&] { return last->first + last->second.bytes; };
  while (std::min(end(), highest) - std::max(first->first, lowest) < bytes) {
    const bool left = first->first > lowest && usable(std::prev(first)->second);
    const bool right = end() < highest && usable(std::next(last)->second);
    if (!left && !right) return {};
    const bool go_left = left && (!right || rank(std::prev(first)->second) < rank(std::next(last)->second));
    const Range& taken = go_left ? (--first)->second : (++last)->second;
    if (taken.owner != nullptr) victims.push_back(taken.owner);
  }
  return victims;
}

bool ExtentPool::make_gap(Extent::Kind kind, std::uint64_t bytes, std::uint64_t spare_after,
                          std::size_t most_tried) {
  std::vector<Extent*> victims;
  const auto find = [&](bool take_spared) {
    std::size_t tried = 0;
    evictable_.find_victim(spare_after, [&](const Extent& centre) {
      victims = victims_around(centre, kind, bytes, spare_after, take_spared);
      return !victims.empty() || ++tried == most_tried;
    });
  };
  find(false);
  if (victims.empty() && most_tried == SIZE_MAX) find(true);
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
    end += range.bytes;
    if (range.owner == nullptr) {
      invariant(gaps_.contains({range.bytes, offset}), "a gap is indexed");
      invariant(!after_gap, "neighbouring gaps are merged");
    } else {
      invariant(range.owner->placed && range.owner->offset == offset, "an extent knows its place");
      invariant(range.owner->kind == Extent::Kind::tile || end <= segment_end(offset),
                "a block lies in one segment");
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
