// A volume held as one plain array: the reference for derived levels, ranges and pictures.
#pragma once

#include <functional>

#include "client/brickcache.h"
#include "tests/support/test_volume.h"

namespace brickcache::test {

struct DenseVolume {
  DenseVolume(const TestVolume& volume);  // NOLINT(google-explicit-constructor): the same voxels.
  DenseVolume(VoxelCoord its_shape, VoxelType its_type,
              const std::function<long double(VoxelCoord)>& value_at);

  VoxelBox box() const { return {{}, shape}; }

  /// Exact for every type.
  long double value(VoxelCoord at) const;

  /// Those outside the volume are zero.
  Voxels voxels(const VoxelBox& wanted) const;

  Voxels patches(const Patches& wanted) const;

  /// Of the voxels inside the volume.
  ValueRange range(const VoxelBox& wanted) const;

  /// As docs/levels.md defines it.
  DenseVolume coarser(VoxelCoord factor, bool labels = false) const;

  /// This and the coarser levels, with the scales that the daemon reports.
  std::vector<DenseVolume> pyramid(const VolumeInfo& info) const;

  void write(const std::string& path, VoxelCoord chunk,
             std::optional<std::array<double, kAxes>> spacing = std::nullopt) const;

  VoxelCoord shape;
  VoxelType type;
  Voxels bytes;
};

}  // namespace brickcache::test
