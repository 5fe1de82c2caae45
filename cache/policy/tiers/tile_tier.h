// The queue of tiles to read, and the cache of decoded ones that all readers share.
//
// A tile is decoded once for all the blocks that wait for it, and kept until every block that takes
// voxels from it has done so. That is what keeps ghost layers from multiplying the reading.
//
// Invariant: a tile's extent is held only while a job has it. So whatever waits for room here waits for
// a reader, never for another waiter.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "cache/model/read_job.h"
#include "cache/policy/tiers/extent_pool.h"
#include "cache/policy/tiers/reader_shares.h"
#include "cache/policy/tiers/urgency_queue.h"

namespace brickcache {

/// One tile's part of one block.
struct Piece {
  NodeKey block;
  std::size_t index = 0;  ///< Among the block's tiles.
  BlockPlace place;
};

struct PastedPiece {
  Piece piece;
  VoxelBox tile;
  std::vector<PastedBrick> bricks;
  std::vector<Damage> damage;
};

class TileTier {
 public:
  explicit TileTier(const MemoryPlan& plan);

  /// The block must keep its place until the piece is pasted or withdrawn.
  void want(const SharedLevel& level, const VoxelBox& box, const Piece& piece, Urgency urgency);
  void promote(LevelId level, const VoxelBox& box, Urgency urgency);

  /// False if a reader has the piece already.
  bool withdraw(const VoxelBox& box, const NodeKey& block);

  bool is_with_reader(LevelId level, const VoxelBox& box) const {
    return !tiles_.at({level, box}).pasting.empty();
  }

  ReaderShares& shares() { return shares_; }
  const ReaderShares& shares() const { return shares_; }

  /// Hands the most urgent tiles to as many readers as are free. The preloads of the `paused` level wait.
  void dispatch(std::vector<ReadJob>& jobs, std::optional<LevelId> paused);

  /// Call it only once the job's reader can no longer write.
  std::vector<PastedPiece> finish(JobId id, ReadResult result);

  void evict_all(const LevelFilter& chosen);
  std::size_t jobs() const { return jobs_.size(); }

  /// A miss is a decode, and a hit is a piece that needed none.
  TierCounters counters() const { return {hits_, misses_, pool_.evictions(), pool_.used_bytes()}; }

  /// Returns how many pieces are waiting or being pasted.
  std::size_t check_invariants() const;

 private:
  struct Key {
    LevelId level{};
    VoxelBox box;
    friend bool operator==(const Key&, const Key&) = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const noexcept;
  };

  struct Tile : Extent {
    Key key;
    Urgency urgency;
    std::vector<Piece> waiting;
    std::vector<Piece> pasting;  // Not empty while a job has the tile.
    std::int64_t blocks_served = 0;
    bool keep = true;      // As its job was told.
    bool suspect = false;  // It was in a job whose reader crashed, and now goes alone.
    UrgencyQueue<Tile>::Place place;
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
    std::vector<Tile*> tiles;
  };

  LevelQueue* most_urgent_level(std::optional<LevelId> paused);
  bool start_job(LevelQueue& queue, std::vector<ReadJob>& jobs);
  void put_back(LevelQueue& queue, Tile& tile);
  void retire_if_idle(LevelQueue& queue);

  ReaderShares shares_;
  std::unordered_map<Key, Tile, KeyHash> tiles_;
  ExtentPool pool_;
  std::map<LevelId, LevelQueue> queues_;
  std::map<JobId, Job> jobs_;
  std::uint64_t next_job_ = 0;
  std::uint64_t hits_ = 0;
  std::uint64_t misses_ = 0;
};

}  // namespace brickcache
