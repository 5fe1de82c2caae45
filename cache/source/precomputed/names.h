// The names of the chunks of a scale without shards.
#pragma once

#include <optional>

#include "cache/codec/chain.h"
#include "proto/geometry.h"

namespace brickcache {

class ChunkNames {
 public:
  /// `offset` is the number that the names give the first voxel.
  ChunkNames(std::string prefix, VoxelCoord shape, VoxelCoord chunk, VoxelCoord offset);

  /// All that the chunk at this place may have: the format's own, then that with .gz, then the rarer ones.
  /// CloudVolume says by an ending how it has compressed a chunk on a disk, and neuroglancer-scripts writes a
  /// folder for each range.
  std::vector<std::string> at(VoxelCoord place) const;

  /// The place of the chunk that a key has voxels of, however it is spelt. Nothing if it names none.
  std::optional<VoxelCoord> place_in(std::string_view key) const;

  /// Throws if a chunk is named off the grid, and so would read as zeros.
  void require_on_grid(std::span<const std::string_view> keys,
                       const std::function<bool(const std::string&)>& exists) const;

  /// None, or the one that the ending stands for. Throws `unsupported` for Brotli.
  static std::vector<Codec> codec_of(std::string_view key);

 private:
  std::string prefix_;
  VoxelBox whole_;
  Grid<VoxelUnit> grid_;
  VoxelCoord offset_;
};

}  // namespace brickcache
