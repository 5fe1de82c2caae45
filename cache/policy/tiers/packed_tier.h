// The tiles that the host pool keeps as the file stores them, and the queue of those that are to be read so.
//
// Nobody knows a tile's stored size before it is read. So a job gets room for the most that its tiles can
// take, its reader lays them end to end, and the rest of the room is given back.
//
// Invariants:
// - A tile is held while the device has yet to take it, or a reader decodes it. Neither waits for room here.
// - A tile that waits for room has others of its level being read, or on their way to the device. If not,
//   it is refused.
// - A failure is not remembered.
#pragma once

#include <map>
#include <unordered_map>

#include "cache/policy/tiers/reader_shares.h"
#include "cache/policy/tiers/ready_room.h"
#include "cache/policy/tiers/tile_claim.h"
#include "cache/policy/tiers/urgency_queue.h"

namespace brickcache {

struct PackedCounters {
  std::uint64_t tiles = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t voxel_bytes = 0;
  std::uint64_t packs = 0;
  std::uint64_t unpacks = 0;
  std::uint64_t decodes = 0;  ///< Of tiles that readers did not pass on as they are stored.
  std::uint64_t decoded_bytes = 0;
};

class PackedTier {
 public:
  enum class Use : std::uint8_t {
    stock,  ///< The tiles are to stay here.
    send,   ///< They are held until the claim is released.
  };

  PackedTier(const MemoryPlan& plan, ExtentPool& pool, ReadyRoom& ready, ReaderShares& shares)
      : plan_(plan), pool_(pool), ready_(ready), shares_(shares) {}

  /// False if the level's tiles are too large to be kept so.
  bool takes(const Level& level) const;

  void claim(TileClaim& claim, Use use, TileClaim::Inbox& inbox);
  void release(TileClaim& claim, Use use);
  void promote(const TileKey& key, Urgency urgency);

  bool has(const TileKey& key) const;
  PackedPlace place_of(const TileKey& key) const;

  /// Holds a tile for a reader to decode, if it is here.
  std::optional<PackedPlace> pin(const TileKey& key);
  void unpin(const TileKey& key, bool unpacked);

  /// While the device has more than it can decode, the readers decode the next tiles that are to be sent.
  void set_device_busy(bool busy) { device_busy_ = busy; }

  /// Of the tile that would be read next.
  std::optional<Urgency> next_urgency();

  /// True if a claim was refused.
  bool dispatch(std::vector<ReadJob>& jobs);
  bool has_job(JobId id) const { return jobs_.contains(id); }
  void finish(JobId id, const ReadResult& result);

  void evicted(Extent& extent) { erase(static_cast<Tile&>(extent)); }
  static LevelId level_of(const Extent& extent) { return static_cast<const Tile&>(extent).key.level; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& [key, tile] : tiles_) {
      if (tile.placed) visit(key, tile.packed().extent_bytes());
    }
  }

  std::uint64_t held_bytes() const { return held_bytes_; }
  std::size_t jobs() const { return jobs_.size(); }
  std::size_t stocking() const { return stocking_; }
  const PackedCounters& counters() const { return counters_; }

  /// Returns how many extents it has.
  std::size_t check_invariants() const;

 private:
  using Hook = boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  struct Tile : Extent {
    TileKey key;
    PackedSize size;
    std::uint64_t voxel_bytes = 0;
    TileWaits waits;
    std::size_t holds = 0;
    bool in_job = false;
    bool stocked = false;
    bool scan = true;
    UrgencyQueue<Tile>::Place place;
    Hook streamed;

    PackedPlace packed() const { return {offset, size}; }
  };

  /// Exists while the level has a tile queued or in a job.
  struct LevelQueue {
    SharedLevel level;
    UrgencyQueue<Tile> tiles;
    std::size_t jobs = 0;
    bool passed_over = false;  // In this `dispatch`.
  };

  struct Job {
    LevelId level{};
    Extent room;
    std::uint64_t share_bytes = 0;
    bool as_stored = false;
    std::vector<Tile*> tiles;
  };

  LevelQueue* most_urgent_level();
  std::size_t tiles_with_room(const LevelQueue& queue, std::size_t count, std::uint64_t share_bytes);
  bool start_job(LevelQueue& queue, std::vector<ReadJob>& jobs);
  void take_in(Tile& tile, Job& job);
  void hold(Tile& tile);
  void drop_hold(Tile& tile);
  void put_back(Tile& tile);
  void erase(Tile& tile);
  void retire_if_idle(LevelId level);

  MemoryPlan plan_;
  ExtentPool& pool_;
  ReadyRoom& ready_;
  ReaderShares& shares_;
  std::unordered_map<TileKey, Tile, TileKey::Hash> tiles_;
  std::map<LevelId, LevelQueue> queues_;
  std::map<JobId, std::unique_ptr<Job>> jobs_;

  // Those that were only sent and that nobody holds, oldest first.
  boost::intrusive::list<Tile, boost::intrusive::member_hook<Tile, Hook, &Tile::streamed>,
                         boost::intrusive::constant_time_size<false>>
      streamed_;
  std::uint64_t held_bytes_ = 0;
  std::size_t stocking_ = 0;  // Tiles of such claims.
  bool device_busy_ = false;
  PackedCounters counters_;
};

}  // namespace brickcache
