// The tiles in host memory, and the queue of those that are to be read.
//
// A tile is decoded once for all who wait for it. One that a client reads goes into the pool, and stays there
// under LRU. One that only blocks want goes into the passage, and stays until every block that takes voxels
// from it has done so. That is what keeps ghost layers from multiplying the reading.
//
// Invariants:
// - A tile's extent is held only while a job has it or it is on loan. So whatever waits for room in
//   the passage waits for a reader or a term, never for another waiter.
// - A failure is not remembered: a damaged tile is dropped once it is let go.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "cache/model/read_job.h"
#include "cache/policy/purpose.h"
#include "cache/policy/tiers/packed_tier.h"
#include "cache/policy/tiers/reader_shares.h"
#include "cache/policy/tiers/urgency_queue.h"

namespace brickcache {

/// One tile's part of one block.
struct Share {
  NodeKey block;
  std::size_t index = 0;  ///< Among the block's tiles.
  BlockPlace place;
};

struct PastedShare {
  Share share;
  VoxelBox tile;
  std::vector<PastedBrick> bricks;
  std::vector<Damage> damage;
};

/// The end of a wait for a tile.
struct TileArrival {
  Waiter* waiter = nullptr;
  std::optional<SealChange>
      place;  ///< Held for the waiter, who must let it go. None if it is zero or failed.
  std::vector<Damage> damage;
};

class TileTier {
 public:
  TileTier(const MemoryPlan& plan, ExtentPool& pool, Seals& seals, ReaderShares& shares, PackedTier& packed);
  TileTier(const TileTier&) = delete;
  TileTier& operator=(const TileTier&) = delete;

  // For blocks. One must keep its place until its share is pasted or withdrawn.
  void want(const SharedLevel& level, const VoxelBox& box, const Share& share, Urgency urgency);
  void promote(LevelId level, const VoxelBox& box, Urgency urgency);

  /// False if a reader has the share already.
  bool withdraw(const VoxelBox& box, const NodeKey& block);
  bool is_with_reader(LevelId level, const VoxelBox& box) const { return tiles_.at({level, box}).in_job; }

  // For clients.
  bool knows(LevelId level, const VoxelBox& box) const { return tiles_.contains({level, box}); }
  void join(Waiter& waiter, const SharedLevel& level, const VoxelBox& box, const Manner& manner);

  /// Does nothing if the waiter has arrived.
  void leave(Waiter& waiter, const VoxelBox& box);
  std::vector<TileArrival> take_arrivals() { return std::exchange(arrivals_, {}); }
  void let_go(LevelId level, const VoxelBox& box);

  /// A client has read what lies there again.
  void touch(const SealChange& place);

  const ReaderShares& shares() const { return shares_; }

  /// Hands the most urgent tiles to as many readers as are free. Those that are not more urgent than `before`
  /// wait.
  void dispatch(std::vector<ReadJob>& jobs, std::optional<Urgency> before);

  /// Call it only once the job's reader can no longer write.
  std::vector<PastedShare> finish(JobId id, ReadResult result);

  /// The most room in the pool that one of the queued tiles needs, of those that cannot use the passage.
  std::uint64_t largest_job_bytes() const;

  void evicted(Extent& extent);
  static LevelId level_of(const Extent& extent) { return static_cast<const Tile&>(extent).key.level; }
  void evict_from_passage(const LevelFilter& chosen);

  template <class Visit>
  void for_each_in_pool(Visit visit) const {
    for (const auto& [key, tile] : tiles_) {
      if (tile.readable() && tile.home == &pool_) visit(key, tile.voxel_bytes);
    }
  }

  std::size_t jobs() const { return jobs_.size(); }

  /// A miss is a decode, and a hit is a use that needed none. The rest is of the passage.
  TierCounters counters() const { return {hits_, misses_, passage_.evictions(), passage_.used_bytes()}; }

  std::uint64_t decoded_bytes() const { return decoded_bytes_; }

  struct Totals {
    std::size_t shares = 0;  ///< That are waiting or being pasted.
    std::size_t loans = 0;
    std::size_t in_pool = 0;
  };
  Totals check_invariants() const;

 private:
  struct Tile : Extent {
    TileKey key;
    std::uint64_t voxel_bytes = 0;
    ExtentPool* home = nullptr;  // While it is placed.
    Urgency urgency;
    std::vector<Share> waiting;
    std::vector<Share> pasting;
    boost::intrusive::list<Waiter> borrowers;  // They wait for it to be decoded.
    std::vector<Damage> damage;
    std::int64_t blocks_left = 0;  // That have yet to take their share.
    std::size_t loans = 0;
    bool in_job = false;
    bool decoding = false;
    bool unpacking = false;  // Its job has the packed tile pinned.
    bool written = false;    // Its job was told to leave it in its place.
    bool for_reads = false;  // A client has wanted it, and it is not zero.
    bool scan = true;
    bool suspect = false;  // It was in a job whose reader crashed, and now goes alone.
    UrgencyQueue<Tile>::Place place;

    bool readable() const { return placed && !decoding; }
    bool wanted() const { return !waiting.empty() || !borrowers.empty(); }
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
    std::uint64_t pooled_bytes = 0;
  };

  Tile& tile_of(const Level& level, const VoxelBox& box);
  void enqueue(const SharedLevel& level, Tile& tile);
  void dequeue_if_unwanted(Tile& tile);
  void lend(Waiter& waiter, Tile& tile);
  LevelQueue* most_urgent_level();
  std::uint64_t room_in_pool(const LevelLayout& layout) const;
  bool find_room(Tile& tile, const LevelLayout& layout, std::uint64_t pooled_bytes);
  bool start_job(LevelQueue& queue, std::vector<ReadJob>& jobs);
  void finish_step(Tile& tile, StepResult step, std::vector<PastedShare>& pasted);
  void put_back(Tile& tile);
  void retire_if_idle(LevelQueue& queue);
  std::uint64_t extent_bytes(const Tile& tile, const LevelLayout& layout) const;

  std::uint64_t min_tile_bytes_;
  std::uint64_t pool_bytes_;
  ReaderShares& shares_;
  PackedTier& packed_;
  std::unordered_map<TileKey, Tile, TileKey::Hash> tiles_;
  ExtentPool& pool_;
  ExtentPool passage_;
  std::map<LevelId, LevelQueue> queues_;
  std::map<JobId, Job> jobs_;
  std::vector<TileArrival> arrivals_;
  bool large_job_waits_ = false;  // In this `dispatch`. Other tiles then leave the pool to it.
  std::uint64_t decoded_bytes_ = 0;
  std::uint64_t hits_ = 0;
  std::uint64_t misses_ = 0;
};

}  // namespace brickcache
