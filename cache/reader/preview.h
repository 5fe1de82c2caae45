#pragma once

#include "cache/source/source.h"

namespace brickcache {

/// The shape of a volume's preview.
VoxelCoord preview_shape(VoxelCoord volume);

/// Reads a bounded number of chunks, spread evenly over the volume. Each cell takes the voxel of those
/// chunks that is nearest to its centre, or NaN if that chunk is damaged or past the limit.
Preview sample_preview(Source& source, std::uint64_t max_chunk_bytes);

}  // namespace brickcache
