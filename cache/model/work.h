// What the policy asks of readers and back ends, and what readers report.
#pragma once

#include <cstdint>
#include <vector>

#include "cache/model/level.h"

namespace brickcache {

/// A block in the host arena.
struct BlockPlace {
  std::uint64_t offset = 0;
  VoxelBox box;
};

/// Bring one tile into the arena, unless it is there, and paste it into the blocks that wait for it.
struct TileStep {
  VoxelBox box;
  std::uint64_t offset = 0;
  bool decode = true;
  std::vector<BlockPlace> blocks;
  bool keep = true;  ///< If not, no other block will want it, and it need not be decoded into the arena.
};

struct ReadJob {
  JobId id{};
  SharedLevel level;
  std::vector<TileStep> steps;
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
};

struct ReadResult {
  std::vector<StepResult> steps;  ///< One for each step, unless there is an error.
  SharedError error;              ///< The whole job failed.
  bool crashed = false;           ///< Its reader died, perhaps for one step's sake alone.
};

/// One child of a derived chunk.
struct DeriveInput {
  enum class From : std::uint8_t { zeros, block, store };

  BrickCoord chunk;
  From from = From::zeros;
  BlockPlace block{};
  ValueRange range{};  ///< Of a brick in a block.
};

/// Without inputs, it only looks for the chunk in the cache folder.
struct DeriveJob {
  JobId id{};
  SharedLevel level;
  BrickCoord chunk;
  std::vector<DeriveInput> inputs;
};

/// The error `not_found`, here or from a derived level's tile, means that a chunk has been lost from the
/// cache folder. It is then made again, up to this many times.
inline constexpr int kMaxLosses = 4;

struct DeriveResult {
  bool stored = false;
  SharedError error{};
};

/// The stored size of each piece of a packed block.
using PackedSizes = std::vector<std::uint32_t>;

struct PackJob {
  enum class Kind : std::uint8_t {
    pack,  ///< In place. Its result is the sizes, or none if the block does not shrink.
    move,
    unpack,
  };

  JobId id{};
  Kind kind = Kind::pack;
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  std::uint64_t plain_bytes = 0;
  std::size_t width = 1;
  PackedSizes sizes;
};

/// One brick to cut out of a block into a slot.
struct BrickCopy {
  std::uint64_t block_offset = 0;
  VoxelCoord block_shape;
  VoxelCoord origin;  ///< Of the brick's first ghost voxel, within the block.
  std::uint64_t slot_offset = 0;
};

struct Upload {
  std::size_t lane = 0;
  std::size_t width = 1;

  /// All copies are from one block, which goes up whole and is cut on the device.
  bool whole_block = false;
  std::vector<BrickCopy> copies;
  PackedSizes packed{};  ///< If there are any, that block is packed, and the device unpacks it too.
};

}  // namespace brickcache
