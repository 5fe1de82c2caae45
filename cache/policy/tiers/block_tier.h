// The blocks that have a place in the host pool, each filled share by share as its bricks are wanted.
//
// Invariants:
// - A block starts out holding its last tenant's voxels. A brick is reported only when every tile that
//   touches it, ghost layer included, has been pasted or has failed.
// - A block is held while any brick of it is wanted or pinned, or a reader may write to it.
// - A failure is not remembered. A tile that fails whole stays absent; a block that got part of one is
//   dropped once it is let go.
#pragma once

#include <list>
#include <map>
#include <unordered_map>
#include <vector>

#include "cache/policy/tiers/block_contents.h"
#include "cache/policy/tiers/tile_tier.h"

namespace brickcache {

/// What became of a wanted brick.
struct SettledBrick {
  NodeKey key;
  SharedError error;
  bool zero = false;
  ValueRange range;
  const BlockLayout* block = nullptr;  ///< Valid while the brick is wanted. Null if it has none.
  std::uint64_t block_offset = 0;
};

using BrickWants = std::map<NodeId, Manner>;

class BlockTier {
 public:
  struct Block : Extent, BlockContents {
    SharedLevel level;  ///< Only while the block is held.

    // By all who have wanted it.
    bool streamed = true;
    bool promoted = true;

    std::optional<std::list<Block*>::iterator> idle_place;  ///< Among the streamed ones.
    std::vector<NodeId> unreported;  ///< In the order of wanting. Some may have been given up since.
    std::size_t wanted_bricks = 0;
    std::size_t requested_shares = 0;
    std::size_t pins = 0;
    bool changed = false;  ///< It is in `changed_`.
  };

  /// Exists while the level has a block held.
  struct Holding {
    SharedLevel level;
    std::uint64_t bytes = 0;
    std::size_t pins = 0;
  };

  BlockTier(ExtentPool& pool, TileTier& tiles) : pool_(pool), tiles_(tiles) {}

  /// Holds the brick's block and has the brick read, unless it is there. Wanting it again may make it more
  /// urgent. Both are false if the block has no place.
  bool want(const SharedLevel& level, NodeId brick, const Manner& manner);
  bool unwant(const Level& level, NodeId brick);

  /// Keeps the block of a reported brick held after the brick is no longer wanted.
  void pin(const Level& level, NodeId brick);
  void unpin(const Level& level, NodeId brick);
  std::uint64_t seal(const Level& level, NodeId brick);

  /// Reports each wanted brick once it has settled.
  void collect(std::vector<SettledBrick>& settled);
  void take_in(const PastedShare& pasted);

  /// A record for `pool` to place. It must then be started, or erased.
  Block& add(const NodeKey& key);
  void erase(Block& block);

  void start(Block& block, const SharedLevel& level, const BrickWants& wants);

  /// Erases the block that a stream had done with first, of those that are not spared. Returns its bytes, or
  /// 0.
  std::uint64_t erase_streamed(bool for_scan);

  /// Erases a held block of a stalled file whose place nobody has been told of, and returns its wants.
  std::pair<SharedLevel, BrickWants> give_way();

  const BlockContents* contents_of(const NodeKey& key) const;
  const std::map<LevelId, Holding>& holdings() const { return holdings_; }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const auto& [key, block] : blocks_) visit(block);
  }

  std::size_t size() const { return blocks_.size(); }
  TierCounters& counters() { return counters_; }
  const TierCounters& counters() const { return counters_; }

  /// Returns how many bricks are wanted, and how many shares are requested.
  std::pair<std::size_t, std::size_t> check_invariants() const;

 private:
  using ShareState = BlockContents::ShareState;
  using Brick = BlockContents::Brick;

  Block* find(const NodeKey& key);
  void hold(Block& block, const SharedLevel& level);
  void end_hold(Block& block);
  void want_in(Block& block, NodeId brick, const Manner& manner);
  void request_shares(Block& block, BrickCoord brick);
  void withdraw_shares(Block& block);
  void mark_changed(Block& block);
  void let_go_if_idle(Block& block);
  void unlist_idle(Block& block);
  bool can_give_way(const Block& block) const;
  static void report(Block& block, std::vector<SettledBrick>& settled);

  ExtentPool& pool_;
  TileTier& tiles_;
  std::unordered_map<NodeKey, Block, NodeKey::Hash> blocks_;
  Block* last_found_ = nullptr;  // A batch asks for one block many times running.
  std::list<Block*> streamed_;   // That nobody holds, oldest first.
  std::map<LevelId, Holding> holdings_;
  std::vector<NodeKey> changed_;
  TierCounters counters_;
};

}  // namespace brickcache
