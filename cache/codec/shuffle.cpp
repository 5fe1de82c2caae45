#include "cache/codec/shuffle.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <cstring>

#include "proto/error.h"
#include "util/vectorised.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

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

void unshuffle(ConstBytes in, Bytes out, std::size_t element_bytes) {
  if (in.size() != out.size() || element_bytes == 0) {
    throw Error(ErrorCode::unreadable,
                fmt::format("it holds {} shuffled bytes, not {}", in.size(), out.size()));
  }
  const std::size_t count = in.size() / element_bytes;
  unshuffle_part(in, 0, out.first(count * element_bytes), element_bytes);
  copy_bytes(in.subspan(count * element_bytes), out.subspan(count * element_bytes).data());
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

/// Pairs of byte planes are zipped into planes of two bytes, those into planes of four, and so on.
void unshuffle_in_place(Bytes bytes, std::size_t element_bytes) {
  const std::size_t count = bytes.size() / element_bytes;
  Buffer first_plane(count * (element_bytes / 2));
  for (std::size_t unit = 1; unit < element_bytes; unit *= 2) {
    for (std::size_t start = 0; start < count * element_bytes; start += 2 * count * unit) {
      std::byte* const pair = &bytes[start];
      std::copy_n(pair, count * unit, first_plane.data());
      for (std::size_t at = 0; at < count * unit; at += unit) {
        for (std::size_t i = 0; i < unit; ++i) pair[2 * at + i] = first_plane[at + i];
        for (std::size_t i = 0; i < unit; ++i) pair[2 * at + unit + i] = pair[count * unit + at + i];
      }
    }
  }
}

void unshuffle_bits(ConstBytes in, Bytes out, std::size_t element_bytes) {
  const std::size_t row_bytes = in.size() / element_bytes / 8;
  for (std::size_t byte = 0; byte < element_bytes; ++byte) {
    for (std::size_t eight = 0; eight < row_bytes; ++eight) {
      std::uint64_t square = 0;
      for (std::size_t bit = 0; bit < 8; ++bit)
        square |= std::to_integer<std::uint64_t>(in[(8 * byte + bit) * row_bytes + eight]) << 8 * bit;
      // Transposes 8 x 8 bits, by swapping corners of 1, 2 and 4 a side.
      for (const auto& [shift, mask] :
           {std::pair{7, 0x00aa00aa00aa00aaULL}, {14, 0x0000cccc0000ccccULL}, {28, 0x00000000f0f0f0f0ULL}}) {
        const std::uint64_t differing = (square ^ square >> shift) & mask;
        square ^= differing ^ differing << shift;
      }
      for (std::size_t i = 0; i < 8; ++i)
        out[(8 * eight + i) * element_bytes + byte] = static_cast<std::byte>(square >> 8 * i);
    }
  }
}

void swap_byte_order(Bytes voxels, std::size_t width) {
  if (width == 2) reverse_each<std::uint16_t>(voxels);
  if (width == 4) reverse_each<std::uint32_t>(voxels);
  if (width == 8) reverse_each<std::uint64_t>(voxels);
}

void unpack_samples(ConstBytes in, unsigned bits, std::size_t row_samples, VoxelType type, Bytes out) {
  const std::size_t row_bytes = (row_samples * bits + 7) / 8;
  with_voxel_type(type, [&]<class Voxel>(Voxel /*kind*/) {
    using Wide = std::conditional_t<std::is_signed_v<Voxel>, std::int64_t, std::uint64_t>;
    for (std::byte* to = out.data(); to != out.data() + out.size();) {
      const std::byte* from = take_bytes(in, row_bytes).data();
      std::uint64_t pending = 0;
      for (std::size_t x = 0, held = 0; x < row_samples; ++x, held -= bits, to += sizeof(Voxel)) {
        for (; held < bits; held += 8) pending = pending << 8 | std::to_integer<std::uint64_t>(*from++);
        const auto voxel = static_cast<Voxel>(static_cast<Wide>(pending << (64 - held)) >> (64 - bits));
        std::memcpy(to, &voxel, sizeof voxel);
      }
    }
  });
}

}  // namespace brickcache
