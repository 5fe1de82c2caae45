// What the policy asks of readers and back ends, and what readers report.
#pragma once

#include <cstdint>
#include <vector>

#include "cache/policy/level.h"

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

struct StepResult {
  std::vector<Damage> damage;

  /// For each block of the step, the bricks that got a voxel other than zero, by their index in the block.
  std::vector<std::vector<std::uint16_t>> nonzero;
};

struct ReadResult {
  std::vector<StepResult> steps;  ///< One for each step, unless there is an error.
  SharedError error;              ///< The whole job failed.
  bool crashed = false;           ///< Its reader died, perhaps for one step's sake alone.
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
};

}  // namespace brickcache
