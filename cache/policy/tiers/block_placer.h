// The blocks that are wanted and have no place in the host pool yet.
//
// Room is made by evicting, and last by taking it from a stalled file.
//
// Invariant: the last eighth of the pool goes only to files that hold no block yet. And a stalled file gives
// way with the blocks that no reader writes to. So files that are slow or hung leave room for the others.
#pragma once

#include "cache/policy/tiers/block_tier.h"

namespace brickcache {

class BlockPlacer {
 public:
  BlockPlacer(const MemoryPlan& plan, ExtentPool& pool, ReadyRoom& ready, const PackedTier& packed,
              BlockTier& blocks, const TileTier& tiles)
      : plan_(plan), pool_(pool), ready_(ready), packed_(packed), blocks_(blocks), tiles_(tiles) {}

  /// As those of `BlockTier`, whether the block has a place or not.
  void want(const SharedLevel& level, NodeId brick, const Manner& manner);
  void unwant(const Level& level, NodeId brick);

  /// Places as many blocks as there is room for.
  void place_all();

  /// True if a block found no room the last time.
  bool short_of_room() const { return short_of_room_; }

  /// True if the block has a place, or waits for one.
  bool knows(const NodeKey& key) { return blocks_.contents_of(key) != nullptr || find(key) != nullptr; }

  /// Returns how many bricks are wanted.
  std::size_t check_invariants() const;

 private:
  /// There may be very many of these, so they have no tables.
  struct Unplaced {
    NodeKey key;
    BrickWants wants;
    UrgencyQueue<Unplaced>::Place place;

    Manner manner() const;
  };

  /// Exists while the level has a block unplaced.
  struct Demand {
    SharedLevel level;
    std::map<NodeId, Unplaced> unplaced;
    UrgencyQueue<Unplaced> queue;
    bool passed_over = false;  // In this `place_all`.
  };

  enum class Outcome : std::uint8_t {
    done,
    try_again,  ///< Room has been made.
    pass_over,  ///< It waits for blocks or reads that are under way, and holds up nobody.
    must_wait,  ///< And so must all that are less urgent.
  };

  Unplaced* find(const NodeKey& key);
  void forget(Unplaced& unplaced);
  Outcome place_most_urgent();
  Outcome place(const SharedLevel& level, Unplaced& unplaced, const Manner& manner);
  bool within_share(const Level& level, std::uint64_t bytes) const;
  bool should_wait_for_own_blocks(const Level& level, std::uint64_t bytes, const Manner& manner);
  bool take_from_stalled(std::uint64_t wanted_bytes);
  bool is_stalled(const Level& level) const { return tiles_.shares().stalled_files().contains(level.file); }
  BlockTier::Holding holding_of(const Level& level) const;
  std::uint64_t held_bytes() const;

  MemoryPlan plan_;
  ExtentPool& pool_;
  ReadyRoom& ready_;
  const PackedTier& packed_;
  BlockTier& blocks_;
  const TileTier& tiles_;
  std::map<LevelId, Demand> demands_;
  bool short_of_room_ = false;
};

}  // namespace brickcache
