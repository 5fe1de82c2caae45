// One packed tile to decode, with addresses as the decoder sees them.
#pragma once

#include "cache/model/packed_format.h"
#include "cache/warp/input.h"
#include "proto/geometry.h"

namespace brickcache::warp {

struct TileOrder {
  const std::uint8_t* packed = nullptr;
  std::uint8_t* decoded = nullptr;
  std::uint8_t* scratch = nullptr;  ///< As large as what is decoded. It may be `voxels`.
  std::uint8_t* voxels = nullptr;
  PackedSize size;
  std::array<std::uint32_t, 3> shape{};
  std::uint32_t first_stream = 0;  ///< Among those of its job.

  static std::array<std::uint32_t, 3> shape_of(VoxelCoord zyx) {
    return {static_cast<std::uint32_t>(zyx.z), static_cast<std::uint32_t>(zyx.y),
            static_cast<std::uint32_t>(zyx.x)};
  }

  BRICKCACHE_WARP const PackedHead& head() const { return *reinterpret_cast<const PackedHead*>(packed); }
  BRICKCACHE_WARP const ChunkRecord* chunks() const {
    return reinterpret_cast<const ChunkRecord*>(packed + head().records);
  }
  BRICKCACHE_WARP const StreamRecord* streams() const {
    return reinterpret_cast<const StreamRecord*>(chunks() + head().chunks);
  }

  BRICKCACHE_WARP bool has_sound_head() const {
    return size.bytes <= kMaxBytes && size.decoded_bytes <= kMaxBytes && head().records % 4 == 0 &&
           head().chunks > 0 &&
           head().records + std::uint64_t{head().chunks} * sizeof(ChunkRecord) +
                   std::uint64_t{size.streams} * sizeof(StreamRecord) ==
               size.bytes;
  }

  /// The records that follow the streams are what a decoder may read beyond one.
  BRICKCACHE_WARP bool is_sound(const StreamRecord& stream) const {
    static_assert(sizeof(ChunkRecord) >= kOverreadBytes);
    return stream.kind <= StreamKind::zstd && (bit_of(stream.kind) & size.kinds) != 0 &&
           std::uint64_t{stream.from} + stream.stored_bytes <= head().records &&
           std::uint64_t{stream.to} + stream.bytes <= size.decoded_bytes;
  }

  BRICKCACHE_WARP bool is_sound(const ChunkRecord& chunk, std::size_t width) const {
    bool sound = chunk.block > 0 && chunk.block <= kMaxBytes && chunk.start % width == 0 &&
                 (chunk.shuffle != Shuffle::bits || (chunk.block | chunk.shuffled) % 8 == 0);
    BRICKCACHE_UNROLL
    for (std::size_t i = 0; i < 3; ++i) {
      sound = sound && chunk.shape[i] > 0 && std::uint64_t{chunk.corner[i]} + chunk.shape[i] <= shape[i];
    }
    return sound && chunk.start + chunk.reach() * width <= size.decoded_bytes;
  }
};

}  // namespace brickcache::warp
