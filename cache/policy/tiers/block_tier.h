// The plain blocks that have a place in the host pool, each filled share by share as its bricks are wanted.
//
// Invariants:
// - A block starts out holding its last tenant's voxels. A brick is reported only when every tile that
//   touches it, ghost layer included, has been pasted or has failed.
// - A block is held while any brick of it is wanted or pinned, or a reader may write to it.
// - A failure is not remembered. A tile that fails whole stays absent; a block that got part of one is
//   dropped once it is let go.
#pragma once

#include <array>
#include <list>
#include <map>
#include <unordered_map>
#include <vector>

#include "cache/policy/tiers/packed_tier.h"
#include "cache/policy/tiers/tile_tier.h"

namespace brickcache {

/// What became of a wanted brick.
struct SettledBrick {
  NodeKey key;
  SharedError error;
  bool zero = false;
  ValueRange range;
  const BlockLayout* block = nullptr;  ///< Valid while the brick is wanted. Null if the block is packed.
  std::uint64_t block_offset = 0;
};

using BrickWants = std::map<NodeId, Manner>;

class BlockTier {
 public:
  /// What can be done with a block that nobody holds, to make room.
  enum class Idle : std::uint8_t { has_packed_copy, worth_packing, streamed };

  struct Block : Extent, BlockContents {
    SharedLevel level;  ///< Only while the block is held.
    bool unpacking = false;

    // By all who have wanted it. Streams pass over a block once, and packing it would only slow them.
    bool worth_packing = false;
    bool streamed = true;
    bool promoted = true;

    std::optional<Idle> idle;
    std::list<Block*>::iterator idle_place;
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

  BlockTier(ExtentPool& pool, PackedTier& packed, TileTier& tiles)
      : pool_(pool), packed_(packed), tiles_(tiles) {}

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

  /// Empty, or as the `packed` copy that is being unpacked into it.
  void start(Block& block, const SharedLevel& level, const BlockContents* packed, const BrickWants& wants);
  void finish_unpacking(const NodeKey& key);

  /// A block that was taken to be packed, and did not shrink.
  void take_back(const BlockContents& contents, Extent& extent);

  /// The one that has been idle longest, of those that are not spared. It is then no longer listed.
  Block* take_idle(Idle kind, bool for_scan);
  void list_idle(Block& block);

  /// Of the idle blocks that are, or could be, packed.
  std::uint64_t packable_bytes() const { return packable_bytes_; }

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
  PackedTier& packed_;
  TileTier& tiles_;
  std::unordered_map<NodeKey, Block, NodeKey::Hash> blocks_;
  Block* last_found_ = nullptr;            // A batch asks for one block many times running.
  std::array<std::list<Block*>, 3> idle_;  // By kind, oldest first.
  std::uint64_t packable_bytes_ = 0;
  std::map<LevelId, Holding> holdings_;
  std::vector<NodeKey> changed_;
  TierCounters counters_;
};

}  // namespace brickcache
