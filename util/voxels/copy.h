// Row-by-row work on dense arrays of voxels in host memory.
#pragma once

#include <cstddef>

#include "proto/geometry.h"

namespace brickcache {

/// A dense array, x fastest, that holds the voxels of `box`. It does not own them.
template <class Byte>
struct BasicVoxelView {
  Byte* data = nullptr;
  VoxelBox box;
  std::size_t width = 1;  ///< Bytes in a voxel.

  Byte* at(VoxelCoord voxel) const { return data + box.index_of(voxel) * width; }
  std::size_t row_bytes() const { return static_cast<std::size_t>(box.shape().x) * width; }
  std::size_t bytes() const { return static_cast<std::size_t>(box.count()) * width; }
  BasicVoxelView<const Byte> as_const() const { return {data, box, width}; }
};

using VoxelView = BasicVoxelView<std::byte>;
using ConstVoxelView = BasicVoxelView<const std::byte>;

/// Both views must hold all of `region`, here and below.
void copy_voxels(const ConstVoxelView& from, const VoxelView& to, const VoxelBox& region);

void zero_voxels(const VoxelView& view, const VoxelBox& region);

/// Bit for bit: -0.0 is not zero.
bool all_zero(const ConstVoxelView& view, const VoxelBox& region);

}  // namespace brickcache
