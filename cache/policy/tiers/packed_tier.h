// The LZ4 tier: blocks that had to make room, kept shuffled and compressed in the same pool.
//
// A block is packed where it lies, and then moved to an extent of its new size, which frees the whole of
// the old one for the next plain block. Unpacking leaves the packed copy, so the plain one can be dropped
// again at no cost.
//
// Invariant: a packed block's extents are held while, and only while, a job or a lane works on it or is due
// to.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "cache/model/pack_job.h"
#include "cache/policy/tiers/block_contents.h"

namespace brickcache {

struct PackedCounters {
  std::uint64_t blocks = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t voxel_bytes = 0;
  std::uint64_t packs = 0;
  std::uint64_t unpacks = 0;
};

struct PackedBlock : Extent {
  BlockContents contents;
  PackedSizes sizes;
  std::uint64_t bytes = 0;  ///< 0 until it has been moved.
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

  explicit PackedTier(ExtentPool& pool) : pool_(pool) {}

  bool has(const NodeKey& key) const { return blocks_.contains(key); }

  /// True while a job has the block, or is due to.
  bool busy(const NodeKey& key) const;

  /// Makes a block that is wanted the last to be evicted.
  void touch(const NodeKey& key);

  /// Takes over the extent of a block that nobody holds.
  void pack(BlockContents contents, Extent& extent, bool for_scan);

  /// Places `target` and starts to unpack into it. Null, with nothing changed, if there is no room.
  const BlockContents* unpack(const NodeKey& key, Extent& target, bool for_scan);

  /// A block that is neither absent nor busy, or null.
  const PackedBlock* find(const NodeKey& key) const;

  /// Keeps a block that was found as it is, and busy, while a lane reads it.
  void begin_sending(const NodeKey& key, bool for_scan);
  void end_sending(const NodeKey& key);

  /// Does nothing if there is no such block.
  void drop(const NodeKey& key);

  void dispatch(std::vector<PackJob>& jobs);
  Finished finish(JobId id, PackedSizes sizes);

  /// Blocks that are being packed or moved.
  std::size_t packing() const { return packing_; }
  /// About what the blocks that have been moved take of the heap.
  std::uint64_t record_bytes() const { return record_bytes_; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& [key, block] : blocks_) visit(block.contents);
  }

  std::size_t jobs() const { return jobs_.size(); }
  std::size_t sending() const { return sending_; }
  const PackedCounters& counters() const { return counters_; }

  /// Returns how many extents it has.
  std::size_t check_invariants() const;

 private:
  enum class State : std::uint8_t { packing, unmoved, moving, ready, unpacking, sending };

  struct Packed : PackedBlock {
    State state = State::packing;
    Extent destination;
    bool for_scan = false;  // Its room was wanted by one.

    std::uint64_t record_bytes() const;
  };

  void start(Packed& block, PackJob::Kind kind, std::uint64_t to);
  void start_moves();

  ExtentPool& pool_;
  std::unordered_map<NodeKey, Packed, NodeKey::Hash> blocks_;
  std::deque<Packed*> unmoved_;
  std::map<JobId, Packed*> jobs_;
  std::vector<PackJob> outbox_;
  std::uint64_t next_job_ = 0;
  std::size_t packing_ = 0;
  std::size_t moving_ = 0;
  std::size_t sending_ = 0;
  std::uint64_t record_bytes_ = 0;
  PackedCounters counters_;
};

}  // namespace brickcache
