// Packs and unpacks blocks on the CPU.
#pragma once

#include "cache/codec/buffer.h"
#include "cache/model/pack_job.h"
#include "cache/model/packed_format.h"

namespace brickcache {

/// Packs the block where it lies. Gives no sizes, and leaves the block as it was, if a sample of it does not
/// shrink by a fifth.
PackedSizes pack_in_place(Bytes block, std::size_t width);

/// Unpacks the frames from `first` up to `end`, so that threads can share a block.
void unpack_frames(const std::byte* packed, const PackedSizes& sizes, std::size_t first, std::size_t end,
                   Bytes block, std::size_t width);

}  // namespace brickcache
