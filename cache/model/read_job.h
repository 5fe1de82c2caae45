// What the policy asks of a reader, and what that reports.
#pragma once

#include <cstdint>
#include <vector>

#include "cache/model/level.h"
#include "cache/model/packed_format.h"

namespace brickcache {

/// A block in the host arena.
struct BlockPlace {
  std::uint64_t offset = 0;
  VoxelBox box;
};

struct PackedPlace {
  std::uint64_t offset = 0;
  PackedSize size;

  std::uint64_t extent_bytes() const { return round_up(std::max(size.bytes, 1U), kAlignmentBytes); }
};

/// How a reader is to pack tiles.
enum class PackAs : std::uint8_t {
  stored,    ///< As the file has them or, if a GPU could not decode that, plain.
  smallest,  ///< As the file has them or else in LZ4.
  plain,
};

/// Bring one tile into the arena, unless it is there, and paste it into any blocks that wait for it.
struct TileStep {
  VoxelBox box;
  std::uint64_t offset = 0;
  bool decode = true;
  std::vector<BlockPlace> blocks;
  bool keep = true;  ///< If not, nobody else will want it, and it need not be decoded into the arena.
  std::optional<PackedPlace> packed{};  ///< It is decoded from this, and not from the file.
};

struct ArenaSpan {
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

struct ReadJob {
  JobId id{};
  SharedLevel level;
  std::vector<TileStep> steps;
  ArenaSpan workspace{};  ///< For the buffers of a chunk that is too large for a reader's heap.

  /// The tiles are only packed, one after the other, into the workspace. It has as much room for each.
  std::optional<PackAs> pack{};
};

/// Voxels that could not be read.
struct Damage {
  VoxelBox box;
  SharedError error;
};

/// What one tile gave one brick.
struct PastedBrick {
  std::uint16_t index = 0;  ///< In its block.
  bool nonzero = false;
  ValueRange range;
};

struct StepResult {
  std::vector<Damage> damage;

  std::vector<std::vector<PastedBrick>> bricks;  ///< For each block of the step.
  bool zero = false;                             ///< Told only of a tile that was decoded for no block.
  std::optional<PackedSize> packed{};            ///< None if it could not be read.
};

struct ReadResult {
  std::vector<StepResult> steps;  ///< One for each step, unless there is an error.
  SharedError error;              ///< The whole job failed.
  bool crashed = false;           ///< Its reader died, perhaps for one step's sake alone.
};

}  // namespace brickcache
