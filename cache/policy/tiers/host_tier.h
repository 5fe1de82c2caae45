// All that is in host memory: tiles, blocks and packed tiles, which share one pool and one LRU order.
#pragma once

#include "cache/policy/tiers/block_placer.h"

namespace brickcache {

class HostTier {
 public:
  explicit HostTier(const MemoryPlan& plan);

  /// Finds room for the blocks that wait for it, and reports each wanted brick once it has settled.
  std::vector<SettledBrick> collect();

  /// True if a claim was refused.
  bool dispatch(std::vector<ReadJob>& reads);
  void finish_read(JobId id, ReadResult result);

  /// True if each of the bricks is zero, whole in its block, or in the packed strips of that.
  bool has_in_blocks(const Level& level, const BrickBox& bricks) const;
  bool has_in_block(const Level& level, BrickCoord brick) const;

  /// Evicts all of the chosen levels that is not held.
  void evict_all(const LevelFilter& chosen);

  TierCounters counters() const;

  /// Returns how many bricks are wanted, and how many loans hold tiles.
  std::pair<std::size_t, std::size_t> check_invariants() const;

  Seals seals;
  ExtentPool pool;
  ReadyRoom ready;
  ReaderShares shares;
  PackedTier packed;
  TileTier tiles;
  BlockTier blocks;
  BlockPlacer placer;

 private:
  void evicted(Extent& extent);
};

}  // namespace brickcache
