// The blocks that are wanted and have no plain place in the host pool yet.
//
// Room is made by dropping plain copies of packed blocks, by packing others, by evicting, and last by taking
// it from a stalled file. A packed block may need no place: its bricks can be sent to their slots as it is.
//
// Invariant: the last eighth of the pool goes only to files that hold no block yet. And a stalled file gives
// way with the blocks that no reader writes to. So files that are slow or hung leave room for the others.
#pragma once

#include "cache/policy/tiers/block_tier.h"

namespace brickcache {

/// A packed block whose wanted bricks can go to their slots with no plain copy on the host.
struct BlockToSend {
  const PackedBlock* block = nullptr;
  Urgency urgency;
  std::size_t bricks = 0;
};

class BlockPlacer {
 public:
  BlockPlacer(const MemoryPlan& plan, ExtentPool& pool, PackedTier& packed, BlockTier& blocks,
              const TileTier& tiles)
      : plan_(plan), pool_(pool), packed_(packed), blocks_(blocks), tiles_(tiles) {}

  /// As those of `BlockTier`, whether the block has a place or not.
  void want(const SharedLevel& level, NodeId brick, const Manner& manner);
  void unwant(const Level& level, NodeId brick);

  /// Places as many blocks as there is room for.
  void place_all(std::vector<SettledBrick>& settled);

  /// A level whose blocks must fill together, while room is being made for the rest of them.
  std::optional<LevelId> gathering() const { return gathering_; }

  /// So much of the pool, from its start, has its pages and is pinned.
  void set_ready_bytes(std::uint64_t bytes) { ready_bytes_ = bytes; }

  /// How much of the pool should be made ready. Streams ask for none while they run, since that would slow
  /// them, and afterwards for as much as they would have filled.
  std::uint64_t wanted_ready_bytes(bool streaming) const;

  /// While it is allowed, `place_all` sets blocks aside to be sent packed.
  void allow_sending(bool allowed);

  /// The most urgent of those. Its `block` is null if there is none.
  BlockToSend next_to_send() const;

  /// Reports that block's bricks, which are then no longer wanted. It stays in place until `end_sending`.
  std::vector<SettledBrick> begin_sending();
  void end_sending(const NodeKey& block) { packed_.end_sending(block); }

  /// Has that block unpacked on the host after all.
  void refuse_to_send();

  void finish_packing(JobId id, PackedSizes sizes);
  void packed_copy_evicted(const NodeKey& key);

  /// Returns how many bricks are wanted.
  std::size_t check_invariants() const;

 private:
  /// There may be very many of these, so they have no tables.
  struct Unplaced {
    NodeKey key;
    BrickWants wants;
    UrgencyQueue<Unplaced>::Place place;  // In its level's queue, or in `to_send_`.
    bool to_send = false;
    bool may_send = true;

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
  Outcome place_most_urgent(std::vector<SettledBrick>& settled);
  Outcome place(const SharedLevel& level, Unplaced& unplaced, const Manner& manner);
  bool within_share(const Level& level, std::uint64_t bytes) const;
  bool should_wait_for_own_blocks(const Level& level, std::uint64_t bytes, const Manner& manner);
  bool make_room(std::uint64_t bytes, bool patient, bool for_scan);
  bool take_from_stalled(std::uint64_t wanted_bytes);
  bool is_stalled(const Level& level) const { return tiles_.shares().stalled_files().contains(level.file); }
  BlockTier::Holding holding_of(const Level& level) const;
  std::uint64_t held_bytes() const;

  bool serve_packed(Demand& demand, Unplaced& unplaced, const Manner& manner,
                    std::vector<SettledBrick>& settled);
  void report_packed(const Unplaced& unplaced, std::vector<SettledBrick>& settled);
  void take_back(Unplaced& unplaced);

  MemoryPlan plan_;
  ExtentPool& pool_;
  PackedTier& packed_;
  BlockTier& blocks_;
  const TileTier& tiles_;
  std::map<LevelId, Demand> demands_;
  UrgencyQueue<Unplaced> to_send_;
  std::uint64_t ready_bytes_ = plan_.pool.bytes();
  std::uint64_t missed_bytes_ = 0;  // How far into the pool the last streams would have come.
  bool sending_allowed_ = true;
  std::optional<LevelId> gathering_;
};

}  // namespace brickcache
