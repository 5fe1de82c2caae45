// Blosc compresses a chunk block by block, and lists where each block starts. So part of a chunk can be had
// from part of its bytes.
#pragma once

#include <functional>

#include "cache/codec/buffer.h"

namespace brickcache {

/// A block that Blosc sizes by itself divides this.
inline constexpr std::uint64_t kMaxBloscBlockBytes = 1 << 20;

struct StoredBytes {
  std::uint64_t size = 0;
  std::function<Buffer(std::uint64_t offset, std::uint64_t bytes)> read;
};

/// Fills `out` from `offset` on, of a chunk that decodes to `chunk_bytes`. Throws `unreadable` if its header
/// or one of those blocks is damaged.
void decode_blosc_range(const StoredBytes& stored, std::uint64_t chunk_bytes, std::uint64_t offset,
                        Bytes out);

}  // namespace brickcache
