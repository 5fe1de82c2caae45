// Generated uint16 volumes. A voxel depends on its position alone, so any part can be checked on its own.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "proto/geometry.h"

namespace brickcache {

/// Fills the part of a row that starts at `first`.
using Pattern = std::function<void(VoxelCoord first, std::span<std::uint16_t> row)>;

/// Gyroid walls as a camera might see them, with binomial noise in every voxel. Never zero. Shuffled, it
/// shrinks about 2.3 times with LZ4.
void camera_pattern(VoxelCoord first, std::span<std::uint16_t> row);

/// The same walls with shot noise, whose variance is the signal. It shrinks about 1.8 times.
void photon_pattern(VoxelCoord first, std::span<std::uint16_t> row);

/// A ball of gyroid foam with a dense core and a little noise, in empty space.
Pattern foam_pattern(VoxelCoord shape);

/// Gyroid walls without end, in faint noise. Never zero.
void sponge_pattern(VoxelCoord first, std::span<std::uint16_t> row);

/// The voxels of `box`, dense. Those outside `shape` are zero.
std::vector<std::uint16_t> sample(const Pattern& pattern, VoxelCoord shape, const VoxelBox& box);

enum class Compression : std::uint8_t { none, shuffle_gzip, shuffle_lz4 };

std::vector<std::uint8_t> shuffle_and_gzip(const std::vector<std::uint16_t>& voxels);

/// One LZ4 block, without HDF5's header.
std::vector<std::uint8_t> shuffle_and_lz4(const std::vector<std::uint16_t>& voxels);

/// Writes an HDF5 file with one array. Chunks of zeros are left unwritten.
void write_volume(const std::string& path, VoxelCoord shape, const Pattern& pattern, Compression compression,
                  VoxelCoord chunk_shape = VoxelCoord::all(64));

}  // namespace brickcache
