// Rearrangements of the bytes and bits of a chunk's elements.
#pragma once

#include "cache/codec/buffer.h"
#include "proto/volume.h"

namespace brickcache {

/// Undoes the byte shuffle, which stores all first bytes of the elements, then all second bytes. Throws
/// `unreadable` unless the two are of one size.
void unshuffle(ConstBytes in, Bytes out, std::size_t element_bytes);
void shuffle(ConstBytes in, Bytes out, std::size_t element_bytes);

/// As many elements as fill `out`, from the one at `first` on.
void unshuffle_part(ConstBytes in, std::size_t first, Bytes out, std::size_t element_bytes);

/// With a buffer of half the size. The elements' size is a power of two.
void unshuffle_in_place(Bytes bytes, std::size_t element_bytes);

/// `in` has a row of bits for each bit of an element, lowest first.
void unshuffle_bits(ConstBytes in, Bytes out, std::size_t element_bytes);

/// Widens integers of so many bits, highest bit first, in rows of `row_samples` that each start on a byte.
void unpack_samples(ConstBytes in, unsigned bits, std::size_t row_samples, VoxelType type, Bytes out);

void swap_byte_order(Bytes voxels, std::size_t width);

}  // namespace brickcache
