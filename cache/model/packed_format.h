// A packed tile is a tile's chunks as the file stores them, with all that it takes to decode them and nothing
// of the format. It is a head, the streams' bytes, the chunks' records and the streams' records.
//
// The streams decode into one buffer. Each chunk says where in that its voxels are.
#pragma once

#include <array>
#include <cstdint>

namespace brickcache {

enum class StreamKind : std::uint32_t { copy, lz4, zlib, gzip, zstd };

struct StreamRecord {
  StreamKind kind = StreamKind::copy;
  std::uint32_t from = 0;  ///< In the packed tile.
  std::uint32_t stored_bytes = 0;
  std::uint32_t to = 0;
  std::uint32_t bytes = 0;
};

enum class Shuffle : std::uint16_t { none, bytes, bits };

struct ChunkRecord {
  std::uint32_t start = 0;     ///< In the buffer. All below counts voxels from there.
  std::uint32_t shuffled = 0;  ///< The first so many are shuffled, in blocks of which the last may be short.
  std::uint32_t block = 1;
  Shuffle shuffle = Shuffle::none;
  std::uint16_t big_endian = 0;
  std::uint32_t first = 0;  ///< That the tile takes.
  std::array<std::uint32_t, 3> strides{};
  std::array<std::uint32_t, 3> corner{};  ///< Of its part of the tile.
  std::array<std::uint32_t, 3> shape{};

  /// So many voxels must be decoded for that part.
  constexpr std::uint64_t reach() const {
    std::uint64_t last = first;
    for (std::size_t i = 0; i < 3; ++i) last += std::uint64_t{shape[i] - 1} * strides[i];
    return last < shuffled ? shuffled : last + 1;
  }
};

struct PackedHead {
  std::uint32_t records = 0;  ///< Where they start.
  std::uint32_t chunks = 0;
};

/// What the policy knows of a packed tile. With no streams it is plain voxels, and with no bytes it is zero.
struct PackedSize {
  std::uint32_t bytes = 0;
  std::uint32_t decoded_bytes = 0;
  std::uint32_t streams = 0;
  std::uint32_t kinds = 0;  ///< A bit for each `StreamKind`.

  constexpr bool zero() const { return bytes == 0; }
  constexpr bool plain() const { return streams == 0; }
};

constexpr std::uint32_t bit_of(StreamKind kind) {
  return 1U << static_cast<std::uint32_t>(kind);
}

/// No larger tile is packed.
inline constexpr std::uint64_t kMaxPackedTileBytes = 24 << 20;

/// Chunks with other channels or time points in them decode to more than their tile.
inline constexpr std::uint64_t kMaxDecodedShare = 4;

/// The most that a tile of so many bytes takes when it is packed.
constexpr std::uint64_t packed_room_for(std::uint64_t tile_bytes) {
  return (tile_bytes + tile_bytes / 64 + 1023) / 256 * 256;
}

}  // namespace brickcache
