#include "cache/codec/blosc_range.h"

#include <blosc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "cache/codec/decompress.h"
#include "proto/byte_size.h"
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
Buffer chunk_of_blocks(const StoredBytes& stored, ConstBytes head, BloscHeader header, std::uint64_t first,
                       std::uint64_t end) {
  std::vector<std::uint32_t> starts((header.decoded_bytes + std::uint64_t{header.block_bytes} - 1) /
                                    header.block_bytes);
  const std::uint64_t table_bytes = std::span(starts).size_bytes();
  const Buffer longer(head.size() < sizeof header + table_bytes ? stored.read(0, sizeof header + table_bytes)
                                                                : Buffer());
  std::memcpy(starts.data(), (longer.empty() ? head.data() : longer.data()) + sizeof header, table_bytes);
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

std::uint64_t usual_blosc_block_bytes(std::string_view compressor, std::uint64_t level,
                                      std::size_t element_bytes) {
  constexpr std::array<std::uint64_t, 10> kByLevel{8, 16, 32, 64, 128, 128, 256, 256, 256, 256};
  std::uint64_t bytes = kByLevel.at(std::min<std::uint64_t>(level, 9)) * kKiB;
  if (compressor != "lz4" && compressor != "blosclz" && compressor != "snappy") bytes *= level >= 9 ? 4 : 2;
  // The others compress each byte of the elements as a stream of its own, and take larger blocks for that.
  if (compressor == "zstd" || level == 0) return bytes;
  return std::clamp<std::uint64_t>(std::min(bytes, 256 * kKiB) * element_bytes, 64 * kKiB, kMiB);
}

void decode_blosc_range(const StoredBytes& stored, std::uint64_t chunk_bytes, std::uint64_t offset,
                        Bytes out) {
  BloscHeader header{};
  require_sound(stored.size >= sizeof header);
  const Buffer head = stored.read(0, std::min(stored.size, kKiB));
  std::memcpy(&header, head.data(), sizeof header);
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
  const Buffer chunk = chunk_of_blocks(stored, head, header, first, end);
  const std::uint64_t bytes = std::min(end * block_bytes, chunk_bytes) - first * block_bytes;
  Buffer wider(bytes == out.size() ? 0 : bytes);
  require_sound(decode_blosc(chunk, wider.empty() ? out : wider) == bytes);
  if (!wider.empty()) std::memcpy(out.data(), wider.data() + (offset - first * block_bytes), out.size());
}

}  // namespace brickcache
