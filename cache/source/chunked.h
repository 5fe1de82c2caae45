// What the chunked formats have in common.
#pragma once

#include <functional>
#include <vector>

#include "cache/codec/buffer.h"
#include "cache/model/read_job.h"
#include "cache/source/axes.h"
#include "util/voxels/copy.h"

namespace brickcache {

/// The bytes from one element to the next along each axis of a dense array, slowest first.
StoredIndex strides_of(const StoredIndex& shape, std::size_t width);

/// The bytes in such an array. Throws `unreadable` if an axis is empty, or they cannot be counted.
std::uint64_t bytes_in(const StoredIndex& shape, std::size_t width);

/// Copies `region` of the tile from memory that has its first voxel at `first`, and the others `strides`
/// apart.
void gather_voxels(const std::byte* first, VoxelCoord strides, const VoxelView& tile, const VoxelBox& region);

/// Where a voxel lies in its decoded chunk.
std::uint64_t offset_in_chunk(const StoredIndex& chunk_shape, const StoredIndex& strides, const Axes& axes,
                              VoxelCoord voxel);

/// Copies a decoded chunk's part of the tile. The chunk may hold other time points and channels, even between
/// neighbouring voxels.
void copy_from_chunk(const std::byte* decoded, const StoredIndex& chunk_shape, const StoredIndex& strides,
                     const Axes& axes, const VoxelBox& chunk, const VoxelView& tile);

/// `decode` fills pixels of this extent, which start where the chunk does and have their samples side by
/// side. This copies one sample of the tile's part.
void paste_pixels(VoxelCoord extent, std::size_t samples, std::size_t sample,
                  const std::function<void(Bytes)>& decode, const VoxelBox& chunk, const VoxelView& tile);

/// Calls `read(chunk)` for each chunk of the tile. One that throws is damage, and the others are still read.
std::vector<Damage> read_chunks(VoxelCoord chunk_shape, const VoxelBox& tile,
                                const std::function<void(const VoxelBox&)>& read);

}  // namespace brickcache
