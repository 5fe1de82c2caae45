#include "cache/codec/blosc_range.h"

#include <blosc.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "cache/codec/decompress.h"
#include "proto/error.h"

namespace brickcache {
namespace {

/// Little-endian, as this machine is. The blocks' starts follow it, unless the chunk is stored as it is.
struct BloscHeader {
  std::uint8_t version;
  std::uint8_t codec_version;
  std::uint8_t flags;
  std::uint8_t element_bytes;
  std::uint32_t decoded_bytes;
  std::uint32_t block_bytes;
  std::uint32_t stored_bytes;
};
static_assert(sizeof(BloscHeader) == BLOSC_MIN_HEADER_LENGTH);

void require_sound(bool sound) {
  if (!sound) throw Error(ErrorCode::unreadable, "its Blosc stream is damaged");
}

/// A chunk of those blocks alone, for the library to decode. Threads may have written them in any order.
Buffer chunk_of_blocks(const StoredBytes& stored, BloscHeader header, std::uint64_t first,
                       std::uint64_t end) {
  std::vector<std::uint32_t> starts((header.decoded_bytes + std::uint64_t{header.block_bytes} - 1) /
                                    header.block_bytes);
  const std::uint64_t table_bytes = std::span(starts).size_bytes();
  std::ranges::copy(stored.read(sizeof header, table_bytes),
                    std::as_writable_bytes(std::span(starts)).begin());
  const std::span own = std::span(starts).subspan(first, end - first);
  const auto [lowest, highest] = std::ranges::minmax(own);
  require_sound(lowest >= sizeof header + table_bytes && highest < header.stored_bytes);
  std::uint32_t next = header.stored_bytes;
  for (const std::uint32_t start : starts) next = start > highest ? std::min(next, start) : next;

  const auto body = static_cast<std::uint32_t>(sizeof header + own.size_bytes());
  for (std::uint32_t& start : own) start = start - lowest + body;
  header.decoded_bytes = static_cast<std::uint32_t>(
      std::min<std::uint64_t>(end * header.block_bytes, header.decoded_bytes) - first * header.block_bytes);
  header.stored_bytes = body + (next - lowest);
  Buffer chunk(header.stored_bytes);
  std::memcpy(chunk.data(), &header, sizeof header);
  std::memcpy(chunk.data() + sizeof header, own.data(), own.size_bytes());
  std::memcpy(chunk.data() + body, stored.read(lowest, next - lowest).data(), next - lowest);
  return chunk;
}

}  // namespace

void decode_blosc_range(const StoredBytes& stored, std::uint64_t chunk_bytes, std::uint64_t offset,
                        Bytes out) {
  BloscHeader header{};
  require_sound(stored.size >= sizeof header);
  std::memcpy(&header, stored.read(0, sizeof header).data(), sizeof header);
  require_sound(header.version == BLOSC_VERSION_FORMAT && header.stored_bytes == stored.size &&
                header.decoded_bytes == chunk_bytes && header.block_bytes > 0 &&
                header.block_bytes <= chunk_bytes);
  if ((header.flags & BLOSC_MEMCPYED) != 0) {
    require_sound(stored.size == sizeof header + chunk_bytes);
    std::memcpy(out.data(), stored.read(sizeof header + offset, out.size()).data(), out.size());
    return;
  }
  const std::uint64_t block_bytes = header.block_bytes;
  require_sound(sizeof header + (chunk_bytes + block_bytes - 1) / block_bytes * sizeof(std::uint32_t) <=
                stored.size);
  // The library takes no chunk that is shorter than a block, as the last block may be.
  const std::uint64_t first = std::min(offset, chunk_bytes - block_bytes) / block_bytes;
  const std::uint64_t end = (offset + out.size() + block_bytes - 1) / block_bytes;
  const Buffer chunk = chunk_of_blocks(stored, header, first, end);
  const std::uint64_t bytes = std::min(end * block_bytes, chunk_bytes) - first * block_bytes;
  Buffer wider(bytes == out.size() ? 0 : bytes);
  require_sound(decode_blosc(chunk, wider.empty() ? out : wider) == bytes);
  if (!wider.empty()) std::memcpy(out.data(), wider.data() + (offset - first * block_bytes), out.size());
}

}  // namespace brickcache
