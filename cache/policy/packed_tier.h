// The LZ4 tier: blocks that had to make room, kept shuffled and compressed in the same pool.
//
// A block is packed where it lies, and then moved to an extent of its new size, which frees the whole of
// the old one for the next plain block. Unpacking leaves the packed copy, so the plain one can be dropped
// again at no cost.
//
// Invariant: a packed block's extents are held while, and only while, a job works on it or is due to.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "cache/policy/block_contents.h"

namespace brickcache {

struct PackedCounters {
  std::uint64_t blocks = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t voxel_bytes = 0;
  std::uint64_t packs = 0;
  std::uint64_t unpacks = 0;
};

class PackedTier {
 public:
  /// What the plain tier must do about a job that has finished.
  struct Finished {
    std::optional<NodeKey> unpacked;

    /// A block that did not shrink. Its extent must be taken back, and `drop` called.
    BlockContents* refused = nullptr;
    Extent* extent = nullptr;
  };

  /// The pool need not have been constructed yet.
  explicit PackedTier(ExtentPool* pool) : pool_(*pool) {}

  bool has(const NodeKey& key) const { return blocks_.contains(key); }

  /// True while the block is being packed or moved, and can be had in neither form.
  bool busy(const NodeKey& key) const;

  /// Makes a block that is wanted the last to be evicted.
  void touch(const NodeKey& key);

  /// Takes over the extent of a block that nobody holds.
  void pack(BlockContents contents, Extent& extent);

  /// Places `target` and starts to unpack into it. Null, with nothing changed, if there is no room.
  const BlockContents* unpack(const NodeKey& key, Extent& target, bool for_sweep);

  /// Does nothing if there is no such block.
  void drop(const NodeKey& key);
  void evicted(Extent& extent) { drop(NodeKey(static_cast<Packed&>(extent).contents.key)); }

  void dispatch(std::vector<PackJob>& jobs);
  Finished finish(JobId id, PackedSizes sizes);

  /// Blocks that are being packed or moved, and their plain size.
  std::size_t packing() const { return packing_; }
  std::uint64_t packing_bytes() const { return packing_bytes_; }
  const PackedCounters& counters() const { return counters_; }

  /// Returns how many extents it has.
  std::size_t check_invariants() const;

 private:
  enum class State : std::uint8_t { packing, unmoved, moving, ready, unpacking };

  struct Packed : BlockExtent {
    BlockContents contents;
    State state = State::packing;
    PackedSizes sizes;
    std::uint64_t bytes = 0;  // 0 until it is ready.
    Extent destination;
  };

  void start(Packed& block, PackJob::Kind kind, std::uint64_t to);
  void start_moves();
  void end_packing(const Packed& block);

  ExtentPool& pool_;
  std::unordered_map<NodeKey, Packed, NodeKey::Hash> blocks_;
  std::deque<Packed*> unmoved_;
  std::map<JobId, Packed*> jobs_;
  std::vector<PackJob> outbox_;
  std::uint64_t next_job_ = 0;
  std::size_t packing_ = 0;
  std::size_t moving_ = 0;
  std::uint64_t packing_bytes_ = 0;
  PackedCounters counters_;
};

}  // namespace brickcache
