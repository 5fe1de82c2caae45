// Decodes a packed tile on the CPU, with the codecs' own libraries.
#pragma once

#include "cache/model/packed_format.h"
#include "util/voxels/copy.h"

namespace brickcache {

/// False if it is damaged. Reading the file then tells how.
bool unpack_tile(const std::byte* packed, const PackedSize& size, const VoxelView& tile);

}  // namespace brickcache
