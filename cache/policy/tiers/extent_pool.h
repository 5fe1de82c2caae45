// Places blocks or tiles, which differ in size from volume to volume, in an arena with LRU eviction.
//
// Invariants:
// - The arena is covered by ranges: placed extents, and gaps, no two of which are neighbours.
// - A placed extent is held or evictable. A held extent keeps its place.
// - A block or a packed tile lies in one segment, since a copy to the GPU cannot cross two. A tile may lie
// anywhere.
// - An extent's seal is broken before anything else may be written in its place.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "cache/model/memory_plan.h"
#include "cache/policy/tiers/lru_list.h"
#include "cache/policy/tiers/seals.h"

namespace brickcache {

/// The base of whatever lives in the pool.
struct Extent : LruLink {
  enum class Kind : std::uint8_t { block, packed_tile, tile };

  Kind kind = Kind::block;
  std::uint64_t seal = 0;  ///< 0 until a client is told of its place.
  std::uint64_t offset = 0;
  bool placed = false;

  bool held() const { return placed && !is_linked(); }
};

class ExtentPool {
 public:
  /// For `place`, where a failure costs less than a search of the whole pool.
  static constexpr std::size_t kGlance = 4;

  /// `evicted` is told of each extent that lost its place, and may destroy it.
  ExtentPool(const ArenaPlan& plan, Seals& seals, std::function<void(Extent&)> evicted);

  /// Gives the extent a place, held. If no gap fits, it evicts the extent used longest ago and as many
  /// of its neighbours as it takes. False, with nothing evicted, if held extents leave no room around any of
  /// the `most_tried` that were used longest ago. With that limit, a scan takes nothing that it should spare.
  bool place(Extent& extent, std::uint64_t bytes, bool for_scan = false, std::size_t most_tried = SIZE_MAX);

  /// The same, at the start of a cell of a grid laid over each segment. It clears the cell whose newest
  /// extent is oldest.
  bool place_in_cell(Extent& extent, std::uint64_t bytes, std::uint64_t cell_bytes, bool for_scan);

  /// Holding a placed extent twice is the same as once.
  void hold(Extent& extent);

  /// Makes a placed extent the most recently used of the evictable ones.
  void let_go(Extent& extent);

  /// Gives the first bytes of a held extent's place to another, held. The first keeps the rest, if there is
  /// any.
  void split(Extent& from, Extent& to, std::uint64_t bytes);

  /// Gives up all but the first bytes of a held extent.
  void shrink(Extent& extent, std::uint64_t bytes);

  /// The same number until the extent loses its place.
  std::uint64_t seal(Extent& extent);

  /// Counts as a use of the extent that has this place and seal. False if there is none.
  bool touch(std::uint64_t offset, std::uint64_t seal);

  /// No more blocks are placed in so many bytes at the end.
  void keep_from_blocks(std::uint64_t bytes) { blocks_end_ = plan_.offset + plan_.bytes() - bytes; }

  // For a block or a packed tile.
  bool has_gap_before(std::uint64_t end, std::uint64_t bytes) const;

  /// No extent has ever reached further.
  std::uint64_t high_water_bytes() const { return high_water_ - plan_.offset; }

  /// Evicts the first extent, in the order of eviction, that `accept` returns true for. False if there is
  /// none.
  bool evict_first(const std::function<bool(const Extent&)>& accept);

  void evict_all(const std::function<bool(const Extent&)>& accept);

  /// True if others used it lately, and a scan should leave it alone.
  bool spared(const Extent& extent, bool for_scan) const {
    return eviction_rank(extent, clock_.spare_after(for_scan)).first;
  }

  /// Frees the extent's place, if it has one.
  void free(Extent& extent);

  LruClock& clock() { return clock_; }
  std::uint64_t used_bytes() const { return used_bytes_; }
  std::uint64_t evictions() const { return evictions_; }

  /// Recomputes every total. Returns how many extents are placed.
  std::size_t check_invariants() const;

 private:
  struct Range {
    std::uint64_t bytes = 0;
    Extent* owner = nullptr;  // Null in a gap.
  };
  using Ranges = std::map<std::uint64_t, Range>;

  std::uint64_t segment_end(std::uint64_t offset) const {
    return offset - (offset - plan_.offset) % plan_.segment_bytes + plan_.segment_bytes;
  }
  std::optional<std::uint64_t> fit(Extent::Kind kind, std::uint64_t bytes, std::uint64_t from,
                                   std::uint64_t to) const;
  std::optional<std::uint64_t> find_gap(Extent::Kind kind, std::uint64_t bytes) const;
  void break_seal(Extent& extent);
  void give_up(std::uint64_t offset, std::uint64_t bytes);
  void occupy(Extent& extent, std::uint64_t offset, std::uint64_t bytes, bool for_scan);
  std::vector<Extent*> extents_in(std::uint64_t offset, std::uint64_t bytes) const;
  void evict(const std::vector<Extent*>& victims);
  void add_gap(std::uint64_t offset, std::uint64_t bytes);
  void remove_gap(Ranges::iterator gap);
  std::vector<Extent*> victims_around(const Extent& centre, Extent::Kind kind, std::uint64_t bytes,
                                      std::uint64_t spare_after, bool take_spared) const;
  bool make_gap(Extent::Kind kind, std::uint64_t bytes, std::uint64_t spare_after, std::size_t most_tried);

  ArenaPlan plan_;
  Seals& seals_;
  std::uint64_t blocks_end_ = plan_.offset + plan_.bytes();
  std::uint64_t high_water_ = plan_.offset;
  std::function<void(Extent&)> evicted_;
  Ranges ranges_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> gaps_;  // Bytes, then offset.
  LruList<Extent> evictable_;
  LruClock clock_;
  std::uint64_t used_bytes_ = 0;
  std::uint64_t evictions_ = 0;
};

}  // namespace brickcache
