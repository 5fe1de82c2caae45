#include "cache/codec/segmentation.h"

#include <bit>
#include <cstring>

#include "proto/error.h"

namespace brickcache {
namespace {

[[noreturn]] void damaged_segmentation() {
  throw Error(ErrorCode::unreadable, "its compressed segmentation is damaged or truncated");
}

/// All offsets count words of 32 bits.
ConstBytes from_word(ConstBytes in, std::uint64_t word) {
  if (word > in.size() / 4) damaged_segmentation();
  return in.subspan(4 * word);
}

template <class Number>
Number number_at(ConstBytes in, std::uint64_t index) {
  if (index >= in.size() / sizeof(Number)) damaged_segmentation();
  Number number = 0;
  std::memcpy(&number, &in[index * sizeof number], sizeof number);
  return number;
}

template <class Label>
void decode_blocks(ConstBytes in, VoxelCoord shape, VoxelCoord block, Bytes out) {
  const VoxelBox whole{{}, shape};
  const Grid<VoxelUnit> blocks{block};
  const VoxelBox places = blocks.cells_touching(whole);
  places.for_each([&](VoxelCoord place) {
    const auto header = number_at<std::uint64_t>(in, places.index_of(place));
    const ConstBytes table = from_word(in, header & 0xffffff);
    const std::uint64_t bits = header >> 24 & 0xff;
    if (bits > 32 || std::popcount(bits) > 1) damaged_segmentation();
    const ConstBytes indices = bits == 0 ? in : from_word(in, header >> 32);
    const std::uint64_t mask = (std::uint64_t{1} << bits) - 1;
    const VoxelBox padded = blocks.cell(place);
    VoxelBox rows = padded & whole;
    const auto length = static_cast<std::size_t>(rows.shape().x);
    rows.hi.x = rows.lo.x + 1;
    rows.for_each([&](VoxelCoord first) {
      std::byte* const row = &out[whole.index_of(first) * sizeof(Label)];
      for (std::uint64_t x = 0, bit = padded.index_of(first) * bits; x < length; ++x, bit += bits) {
        const auto label =
            number_at<Label>(table, number_at<std::uint32_t>(indices, bit / 32) >> bit % 32 & mask);
        std::memcpy(row + x * sizeof label, &label, sizeof label);
      }
    });
  });
}

}  // namespace

void decode_segmentation(ConstBytes in, std::size_t channel, VoxelCoord shape, VoxelCoord block,
                         std::size_t width, Bytes out) {
  // The first channel follows the offsets of all.
  if (number_at<std::uint32_t>(in, 0) <= channel) damaged_segmentation();
  (width == 4 ? decode_blocks<std::uint32_t>
              : decode_blocks<std::uint64_t>)(from_word(in, number_at<std::uint32_t>(in, channel)), shape,
                                              block, out);
}

}  // namespace brickcache
