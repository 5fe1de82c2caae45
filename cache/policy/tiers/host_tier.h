// All that is in host memory: tiles, blocks and packed blocks, which share one pool and one LRU order.
#pragma once

#include "cache/policy/tiers/block_placer.h"

namespace brickcache {

class HostTier {
 public:
  explicit HostTier(const MemoryPlan& plan);

  /// Finds room for the blocks that wait for it, and reports each wanted brick once it has settled.
  std::vector<SettledBrick> collect();

  void dispatch(std::vector<ReadJob>& reads, std::vector<PackJob>& packs);
  void finish_read(JobId id, ReadResult result);

  /// True if each of the bricks is zero, or whole in a plain or a packed block.
  bool has_in_blocks(const Level& level, const BrickBox& bricks) const;

  /// Evicts all of the chosen levels that is not held.
  void evict_all(const LevelFilter& chosen);

  /// Each block once, whether it is plain, packed or both.
  void for_each_block(const std::function<void(const BlockContents&)>& visit) const;

  TierCounters counters() const;

  /// Returns how many bricks are wanted, and how many loans hold tiles.
  std::pair<std::size_t, std::size_t> check_invariants() const;

  Seals seals;
  ExtentPool pool;
  TileTier tiles;
  PackedTier packed;
  BlockTier blocks;
  BlockPlacer placer;

 private:
  void evicted(Extent& extent);
};

}  // namespace brickcache
