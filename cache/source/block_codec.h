// A packed block: pieces of 64 KiB, each byte-shuffled and then one LZ4 block, one after the other. A piece
// that does not shrink is stored as it is. The sizes are kept apart, by the policy.
#pragma once

#include "cache/policy/work.h"
#include "cache/source/codecs.h"

namespace brickcache {

inline constexpr std::size_t kPackedPieceBytes = std::size_t{64} << 10;

/// Packs the block where it lies. Gives no sizes, and leaves the block as it was, if a sample of it does not
/// shrink by a fifth.
PackedSizes pack_in_place(Bytes block, std::size_t width);

/// Unpacks the pieces from `first` up to `end`, so that threads can share a block.
void unpack_pieces(const std::byte* packed, const PackedSizes& sizes, std::size_t first, std::size_t end,
                   Bytes block, std::size_t width);

}  // namespace brickcache
