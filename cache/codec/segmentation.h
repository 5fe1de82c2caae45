// Neuroglancer's compressed segmentation: each block has a table of its labels, and as few bits for a voxel
// as index that.
#pragma once

#include "cache/codec/buffer.h"
#include "proto/geometry.h"

namespace brickcache {

/// One channel of a chunk of this shape, in labels of 4 or 8 bytes. Throws `unreadable` on damage.
void decode_segmentation(ConstBytes in, std::size_t channel, VoxelCoord shape, VoxelCoord block,
                         std::size_t width, Bytes out);

}  // namespace brickcache
