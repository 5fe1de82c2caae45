// Reading part of a large chunk, where its codec allows: a few planes of a cube, or a few rows of a plane.
#pragma once

#include "cache/codec/blosc_range.h"
#include "cache/source/zarr/metadata.h"

namespace brickcache {

/// The smallest even part of a chunk that is one run of its bytes, and costs no more alone than with the
/// rest. None if that is all of it.
std::optional<VoxelCoord> section_of(const ZarrFormat& format, const Axes& axes);

/// Copies one section's part of the tile out of its chunk.
void read_section(const ZarrFormat& format, const Axes& axes, const StoredBytes& chunk,
                  const VoxelBox& section, const VoxelView& tile);

}  // namespace brickcache
