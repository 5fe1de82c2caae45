// Blosc compresses a chunk block by block, and lists where each block starts. So part of a chunk can be had
// from part of its bytes.
#pragma once

#include <functional>
#include <string_view>

#include "cache/codec/buffer.h"

namespace brickcache {

/// The block that Blosc chooses for a large chunk, if its writer leaves that to it. It is a power of two.
std::uint64_t usual_blosc_block_bytes(std::string_view compressor, std::uint64_t level,
                                      std::size_t element_bytes);

struct StoredBytes {
  std::uint64_t size = 0;
  std::function<Buffer(std::uint64_t offset, std::uint64_t bytes)> read;
};

/// A chunk of just those blocks that a range lies in, or the range itself if the chunk is `plain`.
struct BloscRange {
  Buffer bytes;
  bool plain = false;
  std::uint64_t decoded_bytes = 0;
  std::uint64_t first = 0;  ///< Where the range starts in those.
};

BloscRange cut_blosc_range(const StoredBytes& stored, std::uint64_t chunk_bytes, std::uint64_t offset,
                           std::uint64_t bytes);

/// Fills `out` from `offset` on, of a chunk that decodes to `chunk_bytes`. Throws `unreadable` if its header
/// or one of those blocks is damaged.
void decode_blosc_range(const StoredBytes& stored, std::uint64_t chunk_bytes, std::uint64_t offset,
                        Bytes out);

}  // namespace brickcache
