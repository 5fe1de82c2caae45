// The tiles that are decoded on the device, and the lanes that decode them.
//
// A tile is decoded once for all the bricks that touch it, and stays under LRU until the blocks that share it
// have been served.
//
// Invariants:
// - A claim gets room for all of its tiles or for none. So what is held here waits only for readers,
//   lanes and the end of a loan.
// - A tile is held while it is claimed, lent or in a job.
// - A failure is remembered only as long as the tile is claimed.
#pragma once

#include <array>

#include "cache/policy/tiers/packed_tier.h"

namespace brickcache {

struct DecodingCounters {
  std::uint64_t gpu_tiles = 0;
  std::uint64_t gpu_bytes = 0;
  std::uint64_t cpu_bytes = 0;
  std::uint64_t refused_tiles = 0;
  std::uint64_t sent_bytes = 0;
};

class DeviceTier {
 public:
  DeviceTier(const MemoryPlan& plan, PackedTier& packed);
  DeviceTier(const DeviceTier&) = delete;
  DeviceTier& operator=(const DeviceTier&) = delete;

  /// True if a load of so many bytes of the level is quicker here than on so many cores. A GPU decodes one
  /// stream slowly, and wins only with many in flight.
  bool pays_for(const Level& level, std::uint64_t bytes, std::size_t cores) const;
  bool has(const TileKey& key) const { return tiles_.contains(key); }
  std::uint64_t capacity_bytes() const { return plan_.device_tiles.bytes(); }

  /// False, with nothing claimed, if there is no room or more than `limit_bytes` would be held.
  bool claim(TileClaim& claim, std::uint64_t limit_bytes, TileClaim::Inbox& inbox);

  /// Brings its tiles forward to its urgency.
  void promote(const TileClaim& claim);

  /// If a block has been `served`, the tiles that no other block needs are dropped.
  void release(TileClaim& claim, bool served);

  /// One more hold on a claimed tile that has arrived and is not zero, for a client to copy from.
  SealChange lend(const TileKey& key);
  void take_back(const TileKey& key);
  void add_seal_changes(std::vector<SealChange>& changes);

  /// Takes in the tiles that have been read. False if there were none.
  bool collect();
  /// `more_coming` says that the next turn, which follows at once, has more claims.
  void dispatch(std::vector<DecodeJob>& jobs, bool more_coming);
  void finish(std::size_t lane, const DecodeResult& result);

  void evict_all(const LevelFilter& chosen);

  /// True if room has come free since the last call.
  bool take_news() { return std::exchange(news_, false); }
  bool decoding() const;
  const DecodingCounters& counters() const { return counters_; }

  /// Returns how many tiles the claims and loans have between them.
  std::size_t check_invariants() const;

 private:
  enum class State : std::uint8_t { unclaimed, reading, queued, decoding, ready, failed };

  /// Its own claim is on the packed tile, from `reading` to `decoding`.
  struct Tile : Extent, TileClaim {
    State state = State::unclaimed;
    TileWaits waits;
    std::size_t claims = 0;
    std::int64_t blocks_left = 0;
    std::uint64_t bytes = 0;
    std::uint64_t work_bytes = 0;
    TileKey own_key;
    UrgencyQueue<Tile>::Place place;
  };

  void promote(Tile& tile, Urgency urgency);
  bool find_room(const TileClaim& claim, std::vector<Tile*>& own);
  TileDecode decode_of(const Tile& tile) const;
  void settle(Tile& tile, std::optional<std::uint64_t> offset);
  void stop_loading(Tile& tile);
  void put_back(Tile& tile);

  MemoryPlan plan_;
  PackedTier& packed_;
  std::unordered_map<TileKey, Tile, TileKey::Hash> tiles_;
  Seals seals_;
  ExtentPool pool_;
  TileClaim::Inbox read_;
  UrgencyQueue<Tile> queue_;
  std::array<std::vector<Tile*>, kDecodeLanes> lanes_;
  std::uint64_t held_bytes_ = 0;
  std::uint64_t queued_work_bytes_ = 0;
  std::size_t reading_ = 0;
  bool news_ = false;
  DecodingCounters counters_;
};

}  // namespace brickcache
