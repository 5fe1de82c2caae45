#include "cache/codec/codecs.h"

#include <fmt/format.h>
#include <libdeflate.h>
#include <lz4.h>

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <cstring>
#include <memory>
#include <new>

#include "proto/error.h"
#include "util/vectorised.h"

namespace brickcache {
namespace {

[[noreturn]] void damaged(const std::string& how) {
  throw Error(ErrorCode::unreadable, how);
}

/// With a constant width the compiler turns this into vector interleaves.
template <class Width>
BRICKCACHE_VECTORISED void interleave(const std::byte* __restrict in, std::byte* __restrict out,
                                      std::size_t count, std::size_t plane, Width width) {
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t byte = 0; byte < width; ++byte) out[i * width + byte] = in[byte * plane + i];
  }
}

template <class Width>
BRICKCACHE_VECTORISED void separate(const std::byte* __restrict in, std::byte* __restrict out,
                                    std::size_t count, Width width) {
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t byte = 0; byte < width; ++byte) out[byte * count + i] = in[i * width + byte];
  }
}

template <class Visit>
void with_constant_width(std::size_t width, Visit visit) {
  if (width == 2) return visit(std::integral_constant<std::size_t, 2>());
  if (width == 4) return visit(std::integral_constant<std::size_t, 4>());
  if (width == 8) return visit(std::integral_constant<std::size_t, 8>());
  visit(width);
}

template <class Word>
void reverse_each(Bytes voxels) {
  for (std::size_t at = 0; at < voxels.size(); at += sizeof(Word)) {
    Word word{};
    std::memcpy(&word, &voxels[at], sizeof word);
    word = boost::endian::endian_reverse(word);
    std::memcpy(&voxels[at], &word, sizeof word);
  }
}

}  // namespace

ConstBytes take_bytes(ConstBytes& in, std::size_t bytes) {
  if (in.size() < bytes) damaged("its stream ends early");
  const ConstBytes taken = in.first(bytes);
  in = in.subspan(bytes);
  return taken;
}

std::uint64_t take_big_endian(ConstBytes& in, std::size_t bytes) {
  std::uint64_t value = 0;
  for (const std::byte byte : take_bytes(in, bytes))
    value = value << 8 | std::to_integer<std::uint64_t>(byte);
  return value;
}

std::size_t inflate_zlib(ConstBytes in, Bytes out) {
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw std::bad_alloc();
  std::size_t decoded_bytes = 0;
  const libdeflate_result result = libdeflate_zlib_decompress(decompressor.get(), in.data(), in.size(),
                                                              out.data(), out.size(), &decoded_bytes);
  if (result == LIBDEFLATE_BAD_DATA) damaged("its gzip stream is damaged");
  if (result != LIBDEFLATE_SUCCESS) damaged("its gzip stream holds more than a chunk");
  return decoded_bytes;
}

std::size_t decode_hdf5_lz4(ConstBytes in, Bytes out) {
  const std::uint64_t decoded_bytes = take_big_endian(in, 8);
  const std::uint64_t block_bytes = take_big_endian(in, 4);
  if (decoded_bytes > out.size() || block_bytes == 0 || out.size() > LZ4_MAX_INPUT_SIZE) {
    damaged(fmt::format("its LZ4 header gives {} bytes in blocks of {}, where the chunk has {}",
                        decoded_bytes, block_bytes, out.size()));
  }
  for (out = out.first(decoded_bytes); !out.empty();) {
    const Bytes block = out.first(std::min<std::size_t>(block_bytes, out.size()));
    const ConstBytes stored = take_bytes(in, take_big_endian(in, 4));
    if (stored.size() == block.size()) {
      std::ranges::copy(stored, block.begin());
    } else if (stored.size() > LZ4_MAX_INPUT_SIZE ||
               LZ4_decompress_safe(reinterpret_cast<const char*>(stored.data()),
                                   reinterpret_cast<char*>(block.data()), static_cast<int>(stored.size()),
                                   static_cast<int>(block.size())) != std::ssize(block)) {
      damaged("its LZ4 stream is damaged");
    }
    out = out.subspan(block.size());
  }
  return decoded_bytes;
}

void unshuffle(ConstBytes in, Bytes out, std::size_t element_bytes) {
  if (in.size() != out.size() || element_bytes == 0) {
    damaged(fmt::format("it holds {} shuffled bytes, not {}", in.size(), out.size()));
  }
  const std::size_t count = in.size() / element_bytes;
  unshuffle_part(in, 0, out.first(count * element_bytes), element_bytes);
  std::ranges::copy(in.subspan(count * element_bytes), out.subspan(count * element_bytes).begin());
}

void unshuffle_part(ConstBytes in, std::size_t first, Bytes out, std::size_t element_bytes) {
  with_constant_width(element_bytes, [&](auto width) {
    interleave(in.data() + first, out.data(), out.size() / width, in.size() / width, width);
  });
}

void shuffle(ConstBytes in, Bytes out, std::size_t element_bytes) {
  with_constant_width(element_bytes,
                      [&](auto width) { separate(in.data(), out.data(), in.size() / element_bytes, width); });
}

std::uint32_t fletcher32(ConstBytes in) {
  // Modulo 65535, but only a sum of zeros comes out as 0.
  const auto fold = [](std::uint64_t sum) { return sum == 0 ? 0 : (sum - 1) % 65535 + 1; };
  constexpr std::size_t kBytesBeforeOverflow = 1 << 20;
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  for (std::size_t start = 0; start < in.size(); start += kBytesBeforeOverflow) {
    for (std::size_t i = start; i < std::min(start + kBytesBeforeOverflow, in.size()); i += 2) {
      low += std::to_integer<unsigned>(in[i]) << 8 |
             (i + 1 < in.size() ? std::to_integer<unsigned>(in[i + 1]) : 0);
      high += low;
    }
    low = fold(low);
    high = fold(high);
  }
  return static_cast<std::uint32_t>(high << 16 | low);
}

void swap_byte_order(Bytes voxels, std::size_t width) {
  if (width == 2) reverse_each<std::uint16_t>(voxels);
  if (width == 4) reverse_each<std::uint32_t>(voxels);
  if (width == 8) reverse_each<std::uint64_t>(voxels);
}

}  // namespace brickcache
