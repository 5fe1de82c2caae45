// The blocks in pinned host memory, each filled piece by piece as its bricks are wanted.
//
// Invariants:
// - A block starts out holding its last tenant's voxels. A brick is reported only when every tile that
//   touches it, ghost layer included, has been pasted or has failed.
// - A block is held while any brick of it is wanted or pinned, or a reader may write to it.
// - A failure is not remembered. A tile that fails whole stays absent; a block that got part of one is
//   dropped once it is let go.
// - The last eighth of the pool goes only to files that hold no block yet. And a stalled file gives way with
//   the blocks that no reader writes to. So files that are slow or hung leave room for the others.
#pragma once

#include <list>
#include <map>
#include <unordered_map>
#include <vector>

#include "cache/model/pack_job.h"
#include "cache/model/read_job.h"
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

/// How a brick is wanted. Where several want it, each of these holds only if it does for all of them.
struct Manner {
  Urgency urgency;
  bool bulk = true;   ///< It is reported together with the other wanted bricks of its block.
  bool sweep = true;  ///< It is passed over once, and must not push out what others are using.

  bool stocking = true;  ///< It is a preload to the host, which waits for others to be packed.

  bool for_slot = true;  ///< It is on its way to a slot, and need never be plain on the host.

  void merge(const Manner& other) {
    for_slot = for_slot && other.for_slot;
    stocking = stocking && other.stocking;
    urgency = std::min(urgency, other.urgency);
    bulk = bulk && other.bulk;
    sweep = sweep && other.sweep;
  }
};

/// A packed block whose wanted bricks can go to their slots with no plain copy on the host.
struct BlockToSend {
  const PackedBlock* block = nullptr;
  Urgency urgency;
  std::size_t bricks = 0;
};

class BlockTier {
 public:
  explicit BlockTier(const MemoryPlan& plan);

  /// Holds the brick's block and has the brick read, unless it is there. Wanting it again may make
  /// it more urgent.
  void want(const SharedLevel& level, NodeId brick, const Manner& manner);
  void unwant(const Level& level, NodeId brick);

  /// Keeps the block of a reported brick held after the brick is no longer wanted.
  void pin(const Level& level, NodeId brick);
  void unpin(const Level& level, NodeId brick);

  /// Finds room for the blocks that wait for it, and reports each wanted brick once it has settled.
  std::vector<SettledBrick> collect();

  /// While it is allowed, `collect` sets blocks aside to be sent packed.
  void allow_sending(bool allowed);

  /// The most urgent of those. Its `block` is null if there is none.
  BlockToSend next_to_send() const;

  /// Reports that block's bricks, which are then no longer wanted. It stays in place until `end_sending`.
  std::vector<SettledBrick> begin_sending();
  void end_sending(const NodeKey& block) { packed_.end_sending(block); }

  /// Has that block unpacked on the host after all.
  void refuse_to_send() { keep_on_host(to_send_.front()); }

  void dispatch(std::vector<ReadJob>& jobs) { tiles_.dispatch(jobs, gathering_); }
  void finish(JobId id, ReadResult result);

  void dispatch(std::vector<PackJob>& jobs) { packed_.dispatch(jobs); }
  void finish_packing(JobId id, PackedSizes sizes);

  /// Evicts the chosen levels' blocks and tiles, but for those that are held.
  void evict_all(const LevelFilter& chosen);

  /// Each block once, whether it is plain, packed or both.
  void for_each_block(const std::function<void(const BlockContents&)>& visit) const;

  std::size_t packing_jobs() const { return packed_.jobs(); }
  const PackedCounters& packed() const { return packed_.counters(); }
  LruClock& clock() { return pool_.clock(); }
  TierCounters counters() const;
  const TileTier& tiles() const { return tiles_; }
  ReaderShares& shares() { return tiles_.shares(); }

  /// Returns how many bricks are wanted.
  std::size_t check_invariants() const;

 private:
  using PieceState = BlockContents::PieceState;
  using Brick = BlockContents::Brick;

  struct Block : BlockExtent, BlockContents {
    SharedLevel level;  // Only while the block is held.
    bool unpacking = false;

    // Streams pass over a block once, and packing it would only slow them.
    bool worth_packing = false;
    std::list<Block*>* idle_list = nullptr;
    std::list<Block*>::iterator idle_place;

    std::vector<NodeId> unreported;  // In the order of wanting. Some may have been given up since.
    std::size_t wanted_bricks = 0;
    std::size_t requested_pieces = 0;
    std::size_t pins = 0;
    bool changed = false;  // It is in `changed_`.
  };

  /// The wants of a block that has no place yet. There may be very many of these, so they have no tables.
  struct Unplaced {
    NodeKey key;
    std::map<NodeId, Manner> wants;
    UrgencyQueue<Unplaced>::Place place;  // In its level's queue, or in `to_send_`.
    bool to_send = false;
    bool may_send = true;

    Manner manner() const;
  };

  /// Exists while the level has a block held or unplaced.
  struct Demand {
    SharedLevel level;
    std::map<NodeId, Unplaced> unplaced;
    UrgencyQueue<Unplaced> queue;
    std::uint64_t held_bytes = 0;
    std::size_t pins = 0;
    bool passed_over =
        false;  // In this `collect`: it waits for its own blocks or reads, and holds up nobody.
  };

  Demand& demand_of(const SharedLevel& level);
  void retire_if_idle(const Demand& demand);
  Block* find(const NodeKey& key);
  bool within_share(const Demand& demand, NodeId block) const;
  bool place_most_urgent(std::vector<SettledBrick>& settled);
  bool place(Demand& demand, Unplaced& unplaced, const Manner& manner);
  void forget(Unplaced& unplaced);
  void want_in(Block& block, NodeId brick, const Manner& manner);
  void request_pieces(Block& block, BrickCoord brick);
  void withdraw_pieces(Block& block);
  void mark_changed(Block& block);
  void let_go_if_idle(Block& block);
  static void report(Block& block, std::vector<SettledBrick>& settled);

  // Serving from packed blocks, in block_sending.cpp.
  bool serve_packed(Demand& demand, Unplaced& unplaced, const Manner& manner,
                    std::vector<SettledBrick>& settled);
  void report_packed(const Unplaced& unplaced, std::vector<SettledBrick>& settled);
  void take_back(Unplaced& unplaced);
  void keep_on_host(Unplaced& unplaced);

  // Finding room, in block_room.cpp.
  bool make_room(std::uint64_t bytes, bool patient, bool for_sweep);
  bool is_stalled(const Demand& demand) const;
  bool can_give_way(const Block& block) const;
  bool take_from_stalled(std::uint64_t wanted_bytes);
  void adopt_wants(const NodeKey& key);
  void list_idle(Block& block);
  void unlist_idle(Block& block);
  void evicted(Extent& extent);
  void erase(Block& block);

  // The pool's lists point into both kinds of block, so it is destroyed first.
  std::unordered_map<NodeKey, Block, NodeKey::Hash> blocks_;
  PackedTier packed_;
  ExtentPool pool_;
  MemoryPlan plan_;
  Block* last_found_ = nullptr;     // A batch asks for one block many times running.
  std::list<Block*> idle_to_pack_;  // Oldest first.
  std::list<Block*> idle_with_copy_;
  std::uint64_t idle_bytes_ = 0;  // Of those two lists.
  TileTier tiles_;
  std::map<LevelId, Demand> demands_;
  UrgencyQueue<Unplaced> to_send_;
  bool sending_allowed_ = true;
  std::optional<LevelId> gathering_;  // Its blocks must fill together, and room is being made for the rest.
  std::vector<NodeKey> changed_;
  TierCounters counters_;
};

}  // namespace brickcache
