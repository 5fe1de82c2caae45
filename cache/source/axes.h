// Which stored axis is which, and where one time point and channel lies in the stored array.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "proto/volume.h"

namespace brickcache {

/// One number for each stored axis, slowest first.
using StoredIndex = std::vector<std::uint64_t>;

class Axes {
 public:
  /// Follows `spec.axes`. Without it, the axes that the file has not `declared` to be 't' or 'c' are z, y and
  /// x, and three at most may be longer than 1. Throws `ambiguous` or `bad_request`.
  Axes(const StoredIndex& shape, const VolumeSpec& spec, const std::string& declared = "");

  /// A letter for each stored axis; '-' for an unnamed one of length 1.
  const std::string& names() const { return names_; }
  std::uint64_t time_points() const { return length_of('t'); }
  std::uint64_t channels() const { return length_of('c'); }

  /// The z, y and x of something given for each stored axis; `absent` for an axis that is not stored.
  VoxelCoord spatial(const StoredIndex& values, std::int64_t absent) const;

  /// Where a voxel is stored.
  StoredIndex position(VoxelCoord voxel) const { return with_spatial(origin_, voxel); }

  /// The stored form of a distance between voxels.
  StoredIndex offset(VoxelCoord distance) const {
    return with_spatial(StoredIndex(names_.size(), 0), distance);
  }

  /// The stored shape of a box of voxels.
  StoredIndex count(VoxelCoord shape) const { return with_spatial(StoredIndex(names_.size(), 1), shape); }

 private:
  std::uint64_t length_of(char name) const;
  StoredIndex with_spatial(StoredIndex index, VoxelCoord values) const;

  StoredIndex shape_;
  std::string names_;
  StoredIndex origin_;
  std::array<std::size_t, kAxes> spatial_{};  // npos where the axis is not stored.
};

/// For a layout that keeps each time point and channel in an array of its own.
Axes separate_volumes(const VolumeSpec& spec, std::uint64_t time_points, std::uint64_t channels);

std::string stored_shape_text(const StoredIndex& shape);

}  // namespace brickcache
