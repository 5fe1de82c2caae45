// What a region of a tile gives each brick that holds any of it.
//
// Ghost layers make bricks overlap, and a thin layer is slow to scan. So the region is cut along z and y
// wherever a brick begins or ends, and each part is read once, for the extremes of each of its columns.
#pragma once

#include <vector>

#include "cache/model/read_job.h"
#include "util/voxels/copy.h"

namespace brickcache {

class BrickRanges {
 public:
  /// `bricks` are those of a block.
  BrickRanges(const VoxelBox& region, const BrickBox& bricks, BrickFormat format, VoxelType type);

  /// The next planes of the region. The view may hold more than the region's part of them.
  void add(const ConstVoxelView& planes);

  /// Once all planes have been added.
  std::vector<PastedBrick> take() { return std::move(found_); }

 private:
  template <class T>
  void add_as(const ConstVoxelView& planes);
  template <class T>
  void end_layer(std::int64_t z);

  VoxelBox region_;
  BrickBox touched_;
  BrickFormat format_;
  VoxelType type_;
  std::vector<std::int64_t> y_cuts_;
  std::int64_t layer_end_;
  std::vector<std::byte> extremes_;  // For each part of this layer: a row of lows, and a row of highs.
  std::vector<PastedBrick> found_;   // In the order of `touched_`.
};

}  // namespace brickcache
