#pragma once

#include <memory>
#include <optional>

#include "cache/model/brick_map.h"
#include "cache/model/level_layout.h"
#include "cache/model/zero_map.h"
#include "proto/value_range.h"

namespace brickcache {

struct LevelSource;
struct Level;
using SharedLevel = std::shared_ptr<Level>;

/// What a level has if it is computed from a finer one. Its chunks are its bricks' cores, and are kept in
/// the cache folder.
struct Derivation {
  SharedLevel finer;
  SharedLevel stored;  ///< The level of the file that it all comes from.
  int height = 1;      ///< Steps above that level.
  VoxelCoord factor;   ///< Voxels of the finer level in one of this: 1 or 2 along each axis.
  VoxelCoord scale;    ///< The same, of the stored level.

  /// The stored level is read in stages of this many bricks, with this many bricks wanted at once.
  BrickCoord stage;
  std::uint64_t lookahead_bricks = 0;

  /// The chunks that are known to be in the cache folder.
  ZeroMap built;
};

/// A level as the policy knows it. Handles, requests and reads share it; cached bricks keep only its id.
struct Level {
  /// It remembers `max_nodes` zero nodes and the ranges of as many neighbouring bricks, and starts afresh
  /// past that.
  Level(LevelId level_id, const LevelLayout& level_layout, std::size_t max_nodes)
      : id(level_id),
        layout(level_layout),
        zeros(layout.occupied(), max_nodes),
        file(static_cast<std::uint64_t>(level_id)),
        max_families_(max_nodes / 8) {}

  /// The bricks whose cores make up the level.
  BrickBox cores() const { return layout.cores(); }

  /// The bricks of the stored level that these voxels of a derived level come from.
  BrickBox footprint(const VoxelBox& voxels) const;

  bool known_zero(NodeId brick) const;

  /// The values in the brick, ghost layer included. In a derived level, also those of the stored voxels
  /// below it, which a mean would hide. It is kept after the brick is evicted.
  ValueRange range_of(NodeId brick) const;
  void record(NodeId brick, bool zero, ValueRange range);

  LevelId id;
  LevelLayout layout;
  ZeroMap zeros;
  std::optional<Derivation> derived;

  /// The same for all levels, time points and channels of a file. They hang together, so they have one share
  /// of the readers and blocks.
  std::uint64_t file;

  /// While this is set, requests wait to learn which parts of the file were ever written.
  bool surveying = false;

  VoxelType type = VoxelType::uint8;

  /// About what each of the file's compressed streams decodes to. 0 if a GPU cannot decode them.
  /// LZ4 counts a quarter, since a GPU is through with it that much sooner.
  std::uint64_t stream_bytes = 0;
  std::int64_t refusal_balance =
      0;  ///< The tiles that the device has refused, less those that it has decoded.

  /// Whether a preload to the host keeps its tiles packed. The first one decides.
  std::optional<bool> stocked_packed;

  /// What readers open. The policy only passes it on.
  std::shared_ptr<const LevelSource> source;

 private:
  bool zero_below(NodeId brick) const;

  std::size_t max_families_;
  BrickMap<ValueRange> ranges_;
};

/// The next coarser level, with half as many voxels, rounded up, along the axes where `factor` is 2.
SharedLevel derive_level(LevelId id, const SharedLevel& finer, VoxelCoord factor, const LevelLayout& layout,
                         std::size_t max_nodes);

}  // namespace brickcache
