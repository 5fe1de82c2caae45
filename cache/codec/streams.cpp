#include "cache/codec/streams.h"

#include <blosc.h>
#include <fmt/format.h>

#include <cstring>

#include "proto/error.h"

namespace brickcache {
namespace {

static_assert(sizeof(BloscHeader) == BLOSC_MIN_HEADER_LENGTH);

StreamKind blosc_stream_kind(const BloscHeader& header) {
  constexpr unsigned kOfLaterVersions = 8;
  const unsigned format = header.flags >> 5;
  if (header.codec_version == 1 && (header.flags & kOfLaterVersions) == 0) {
    if (format == BLOSC_LZ4_FORMAT) return StreamKind::lz4;
    if (format == BLOSC_ZLIB_FORMAT) return StreamKind::zlib;
    if (format == BLOSC_ZSTD_FORMAT) return StreamKind::zstd;
  }
  throw Error(ErrorCode::unsupported, "only Blosc has its compressor");
}

Shuffling blosc_shuffling(const BloscHeader& header) {
  const std::uint64_t element = header.element_bytes;
  Shuffling all{header.decoded_bytes, Shuffle::none, element, header.block_bytes, header.decoded_bytes};
  if ((header.flags & BLOSC_DOSHUFFLE) != 0 && element > 1) {
    all.shuffle = Shuffle::bytes;
  } else if ((header.flags & BLOSC_DOBITSHUFFLE) != 0) {
    all.shuffle = Shuffle::bits;
    // It leaves a block alone unless that has whole groups of eight elements.
    if (all.bytes % (8 * element) != 0) all.shuffled_bytes -= all.bytes % all.block_bytes;
  } else {
    return {all.bytes};
  }
  if (all.bytes % element != 0 ||
      (all.block_bytes % (all.shuffle == Shuffle::bits ? 8 * element : element) != 0))
    throw Error(ErrorCode::unsupported, "its Blosc blocks are uneven");
  return all;
}

}  // namespace

void require_sound_blosc(bool sound) {
  if (!sound) throw Error(ErrorCode::unreadable, "its Blosc stream is damaged");
}

Shuffling walk_hdf5_lz4(ConstBytes in, std::uint64_t most_bytes, const StreamVisitor& visit) {
  const std::uint64_t bytes = take_big_endian(in, 8);
  const std::uint64_t block_bytes = take_big_endian(in, 4);
  if (bytes > most_bytes || block_bytes == 0)
    throw Error(ErrorCode::unreadable,
                fmt::format("its LZ4 header gives {} bytes in blocks of {}, where the chunk has {}", bytes,
                            block_bytes, most_bytes));
  for (std::uint64_t done = 0; done < bytes; done += block_bytes) {
    const std::uint64_t own_bytes = std::min(block_bytes, bytes - done);
    const ConstBytes stored = take_bytes(in, take_big_endian(in, 4));
    visit({stored.size() == own_bytes ? StreamKind::copy : StreamKind::lz4, stored, own_bytes});
  }
  return {bytes};
}

Shuffling walk_bitshuffle(ConstBytes in, std::uint64_t most_bytes, std::span<const unsigned> parameters,
                          const StreamVisitor& visit) {
  const auto parameter = [&](std::size_t i) {
    return i < parameters.size() ? std::uint64_t{parameters[i]} : 0;
  };
  const std::uint64_t element = parameter(2);
  const std::uint64_t compressor = parameter(4);
  if (element == 0 || compressor == 1 || compressor > 3)
    throw Error(ErrorCode::unsupported, "its bitshuffle settings are not supported");
  const StreamKind kind = compressor == 0   ? StreamKind::copy
                          : compressor == 2 ? StreamKind::lz4
                                            : StreamKind::zstd;
  const std::uint64_t bytes = compressor == 0 ? in.size() : take_big_endian(in, 8);
  std::uint64_t block_bytes = compressor == 0 ? parameter(3) * element : take_big_endian(in, 4);
  if (block_bytes == 0) block_bytes = std::max<std::uint64_t>(8192 / element / 8 * 8, 128) * element;
  if (bytes > most_bytes || block_bytes % (8 * element) != 0)
    throw Error(ErrorCode::unreadable, "its bitshuffle stream is damaged, or holds more than a chunk");
  const std::uint64_t rest = bytes % (8 * element);
  for (std::uint64_t left = bytes - rest; left > 0;) {
    const std::uint64_t own_bytes = std::min(block_bytes, left);
    visit({kind, take_bytes(in, compressor == 0 ? own_bytes : take_big_endian(in, 4)), own_bytes});
    left -= own_bytes;
  }
  if (rest > 0) visit({StreamKind::copy, take_bytes(in, rest), rest});
  return {bytes, Shuffle::bits, element, block_bytes, bytes - rest};
}

Shuffling walk_blosc(ConstBytes in, std::uint64_t most_bytes, const StreamVisitor& visit) {
  constexpr unsigned kNotSplit = 0x10;
  constexpr std::uint64_t kMaxSplits = 16;
  constexpr std::uint64_t kMinSplitBytes = 128;
  BloscHeader header{};
  ConstBytes starts = in;
  std::memcpy(&header, take_bytes(starts, sizeof header).data(), sizeof header);
  const std::uint64_t bytes = header.decoded_bytes;
  const std::uint64_t block_bytes = header.block_bytes;
  const std::uint64_t element = header.element_bytes;
  require_sound_blosc(header.version == BLOSC_VERSION_FORMAT && header.stored_bytes == in.size() &&
                      bytes <= most_bytes && block_bytes > 0 && block_bytes <= bytes && element > 0);
  if ((header.flags & BLOSC_MEMCPYED) != 0) {
    require_sound_blosc(starts.size() == bytes);
    visit({StreamKind::copy, starts, bytes});
    return {bytes};
  }
  const StreamKind kind = blosc_stream_kind(header);
  const bool split =
      (header.flags & kNotSplit) == 0 && element <= kMaxSplits && block_bytes / element >= kMinSplitBytes;
  require_sound_blosc(!split || block_bytes % element == 0);
  for (std::uint64_t done = 0; done < bytes; done += block_bytes) {
    ConstBytes block = in;
    take_bytes(block, take_little_endian(starts, 4));
    const std::uint64_t splits = split && done + block_bytes <= bytes ? element : 1;
    const std::uint64_t own_bytes = std::min(block_bytes, bytes - done) / splits;
    for (std::uint64_t i = 0; i < splits; ++i) {
      const ConstBytes stored = take_bytes(block, take_little_endian(block, 4));
      visit({stored.size() == own_bytes ? StreamKind::copy : kind, stored, own_bytes});
    }
  }
  return blosc_shuffling(header);
}

}  // namespace brickcache
