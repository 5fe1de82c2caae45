// All that comes before the voxels of a TIFF stack whose planes follow each other, uncompressed. libtiff
// cannot write that before it has the voxels, which arrive in the order of the source's chunks.
#pragma once

#include <string>

#include "proto/volume.h"

namespace brickcache {

/// With ImageJ's description, and the level's spacing. A stack of 4 GiB or more is a BigTIFF.
std::string tiff_header(VoxelCoord shape, const VolumeInfo& volume, const LevelInfo& level);

}  // namespace brickcache
