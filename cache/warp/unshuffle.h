// Makes a tile's voxels of its decoded streams. Here any number of threads share the work.
#pragma once

#include <algorithm>

#include "cache/warp/tile_order.h"

namespace brickcache::warp {

template <class Voxel>
BRICKCACHE_WARP Voxel voxel_of(const ChunkRecord& chunk, const std::uint8_t* bytes, std::uint32_t index) {
  constexpr unsigned kWidth = sizeof(Voxel);
  std::uint32_t plane = 1;
  std::uint32_t at = index * kWidth;
  if (index < chunk.shuffled) {
    const std::uint32_t block = index < chunk.block ? 0 : index / chunk.block * chunk.block;
    plane = std::min(chunk.block, chunk.shuffled - block);
    bytes += std::size_t{block} * kWidth;
    at = index - block;
  }
  Voxel voxel = 0;
  BRICKCACHE_UNROLL
  for (unsigned i = 0; i < kWidth; ++i) {
    unsigned byte = 0;
    if (chunk.shuffle == Shuffle::bits && index < chunk.shuffled) {
      BRICKCACHE_UNROLL
      for (unsigned bit = 0; bit < 8; ++bit)
        byte |= (bytes[(8 * i + bit) * (plane / 8) + at / 8] >> at % 8 & 1U) << bit;
    } else {
      byte = bytes[i * plane + at];
    }
    voxel |= static_cast<Voxel>(static_cast<Voxel>(byte) << 8 * (chunk.big_endian != 0 ? kWidth - 1 - i : i));
  }
  return voxel;
}

/// False if a record is damaged.
template <class Voxel>
BRICKCACHE_WARP bool unshuffle_tile(const TileOrder& tile, std::uint32_t thread, std::uint32_t threads) {
  if (!tile.has_sound_head()) return false;
  auto* const voxels = reinterpret_cast<Voxel*>(tile.voxels);
  for (std::uint32_t number = 0; number < tile.head().chunks; ++number) {
    const ChunkRecord chunk = tile.chunks()[number];
    if (!tile.is_sound(chunk, sizeof(Voxel))) return false;
    const std::uint8_t* const bytes = tile.decoded + chunk.start;
    // Each thread goes down one column of the chunk, or along the only plane.
    const std::uint32_t area = chunk.shape[1] * chunk.shape[2];
    for (std::uint32_t i = thread; i < area; i += threads) {
      const std::uint32_t y = i / chunk.shape[2];
      const std::uint32_t x = i % chunk.shape[2];
      const std::uint32_t from = chunk.first + y * chunk.strides[1] + x * chunk.strides[2];
      const std::uint32_t to =
          (chunk.corner[0] * tile.shape[1] + chunk.corner[1] + y) * tile.shape[2] + chunk.corner[2] + x;
      for (std::uint32_t z = 0; z < chunk.shape[0]; ++z)
        voxels[to + z * tile.shape[1] * tile.shape[2]] =
            voxel_of<Voxel>(chunk, bytes, from + z * chunk.strides[0]);
    }
  }
  return true;
}

}  // namespace brickcache::warp
