#include "cache/codec/packed_block.h"

#include <lz4.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "cache/codec/shuffle.h"

namespace brickcache {
namespace {

constexpr std::size_t kSamplePieces = 32;

Bytes piece_of(Bytes block, std::size_t index) {
  const Bytes rest = block.subspan(index * kPackedPieceBytes);
  return rest.first(std::min<std::size_t>(rest.size(), kPackedPieceBytes));
}

}  // namespace

PackedSizes pack_in_place(Bytes block, std::size_t width) {
  std::vector<std::byte> shuffled(kPackedPieceBytes);
  std::vector<std::byte> compressed(kPackedPieceBytes);
  // Only shuffled, if it does not shrink.
  const auto pack = [&](ConstBytes piece) {
    shuffle(piece, shuffled, width);
    const auto size = static_cast<int>(piece.size());
    const int packed = LZ4_compress_default(reinterpret_cast<const char*>(shuffled.data()),
                                            reinterpret_cast<char*>(compressed.data()), size, size - 1);
    return packed > 0 ? ConstBytes(compressed).first(static_cast<std::size_t>(packed))
                      : ConstBytes(shuffled).first(piece.size());
  };

  const std::size_t pieces = (block.size() + kPackedPieceBytes - 1) / kPackedPieceBytes;
  std::size_t before = 0;
  std::size_t after = 0;
  for (std::size_t i = 0; i < kSamplePieces; ++i) {
    const Bytes piece = piece_of(block, (2 * i + 1) * pieces / (2 * kSamplePieces));
    before += piece.size();
    after += pack(piece).size();
  }
  if (5 * after > 4 * before) return {};

  // No piece grows, so the writing never overtakes the reading.
  PackedSizes sizes(pieces);
  std::byte* end = block.data();
  for (std::size_t i = 0; i < pieces; ++i) {
    const ConstBytes packed = pack(piece_of(block, i));
    std::memmove(end, packed.data(), packed.size());
    end += packed.size();
    sizes[i] = static_cast<std::uint32_t>(packed.size());
  }
  return sizes;
}

void unpack_pieces(const std::byte* packed, const PackedSizes& sizes, std::size_t first, std::size_t end,
                   Bytes block, std::size_t width) {
  std::vector<std::byte> shuffled(kPackedPieceBytes);
  packed +=
      std::accumulate(sizes.begin(), sizes.begin() + static_cast<std::ptrdiff_t>(first), std::size_t{0});
  for (std::size_t i = first; i < end; packed += sizes[i++]) {
    const Bytes piece = piece_of(block, i);
    if (sizes[i] == piece.size()) {
      unshuffle({packed, piece.size()}, piece, width);
      continue;
    }
    const int size =
        LZ4_decompress_safe(reinterpret_cast<const char*>(packed), reinterpret_cast<char*>(shuffled.data()),
                            static_cast<int>(sizes[i]), static_cast<int>(piece.size()));
    invariant(size == std::ssize(piece), "a block that the daemon packed unpacks");
    unshuffle(ConstBytes(shuffled).first(piece.size()), piece, width);
  }
}

}  // namespace brickcache
