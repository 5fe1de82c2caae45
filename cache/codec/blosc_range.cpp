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
  require_sound_blosc(lowest >= sizeof header + table_bytes && highest < header.stored_bytes);
  std::uint32_t next = header.stored_bytes;
  for (const std::uint32_t start : starts) next = start > highest ? std::min(next, start) : next;

  const auto body = static_cast<std::uint32_t>(sizeof header + own.size_bytes());
  for (std::uint32_t& start : own) start = start - lowest + body;
  header.decoded_bytes = static_cast<std::uint32_t>(
      std::min<std::uint64_t>(end * header.block_bytes, header.decoded_bytes) - first * header.block_bytes);
  header.stored_bytes = body + (next - lowest);
  // The new header and starts take the place of what lies before the blocks.
  Buffer chunk = stored.read(lowest - body, header.stored_bytes);
  std::memcpy(chunk.data(), &header, sizeof header);
  std::memcpy(chunk.data() + sizeof header, own.data(), own.size_bytes());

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

BloscRange cut_blosc_range(const StoredBytes& stored, std::uint64_t chunk_bytes, std::uint64_t offset,
                           std::uint64_t bytes) {
  BloscHeader header{};
  require_sound_blosc(stored.size >= sizeof header);
  const Buffer head = stored.read(0, std::min(stored.size, kKiB));
  std::memcpy(&header, head.data(), sizeof header);
  require_sound_blosc(header.version == BLOSC_VERSION_FORMAT && header.stored_bytes == stored.size &&
                      header.decoded_bytes == chunk_bytes && header.block_bytes > 0 &&
                      header.block_bytes <= chunk_bytes);
  if ((header.flags & BLOSC_MEMCPYED) != 0) {
    require_sound_blosc(stored.size == sizeof header + chunk_bytes);
    return {stored.read(sizeof header + offset, bytes), true, bytes};
  }
  const std::uint64_t block_bytes = header.block_bytes;
  require_sound_blosc(sizeof header + (chunk_bytes + block_bytes - 1) / block_bytes * sizeof(std::uint32_t) <=
                      stored.size);
  // The library takes no chunk that is shorter than a block, as the last block may be.
  const std::uint64_t first = std::min(offset, chunk_bytes - block_bytes) / block_bytes;
  const std::uint64_t end = (offset + bytes + block_bytes - 1) / block_bytes;
  return {chunk_of_blocks(stored, head, header, first, end), false,
          std::min(end * block_bytes, chunk_bytes) - first * block_bytes, offset - first * block_bytes};
}

void decode_blosc_range(const StoredBytes& stored, std::uint64_t chunk_bytes, std::uint64_t offset,
                        Bytes out) {
  const BloscRange range = cut_blosc_range(stored, chunk_bytes, offset, out.size());
  if (range.plain) return static_cast<void>(copy_bytes(range.bytes, out.data()));
  Buffer wider(range.decoded_bytes == out.size() ? 0 : range.decoded_bytes);
  require_sound_blosc(decode_blosc(range.bytes, wider.empty() ? out : wider) == range.decoded_bytes);
  if (!wider.empty()) std::memcpy(out.data(), wider.data() + range.first, out.size());
}

}  // namespace brickcache
