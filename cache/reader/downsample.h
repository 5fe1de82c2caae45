// Makes the voxels of a coarser level from those of a finer one.
#pragma once

#include "proto/volume.h"
#include "util/voxels/copy.h"

namespace brickcache {

/// Each coarse voxel comes from the `factor` fine ones below it, or as many as lie in `fine`.
///
/// Their mean ignores NaN and the missing value, and rounds integers to the nearest, halves up. With `labels`
/// it is their most frequent value instead; of equally frequent ones, the first that is not zero.
void downsample(const ConstVoxelView& fine, const VoxelView& coarse, VoxelCoord factor, VoxelType type,
                bool labels, MissingValues missing);

}  // namespace brickcache
