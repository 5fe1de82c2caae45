// Decoders of stored chunks. They throw `unreadable` on damage. The caller must check the length that a
// decompressor returns: after a short stream, the buffer's last contents would pass for voxels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace brickcache {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

/// These advance `in`.
ConstBytes take_bytes(ConstBytes& in, std::size_t bytes);
std::uint64_t take_big_endian(ConstBytes& in, std::size_t bytes);

std::size_t inflate_zlib(ConstBytes in, Bytes out);

/// HDF5's filter 32004: the decoded size (8 bytes) and the block size (4), then each block after its own
/// stored size (4), all big-endian. A block that did not shrink is stored as it is.
std::size_t decode_hdf5_lz4(ConstBytes in, Bytes out);

/// Undoes the byte shuffle, which stores all first bytes of the elements, then all second bytes.
void unshuffle(ConstBytes in, Bytes out, std::size_t element_bytes);
void shuffle(ConstBytes in, Bytes out, std::size_t element_bytes);

/// As many elements as fill `out`, from the one at `first` on.
void unshuffle_part(ConstBytes in, std::size_t first, Bytes out, std::size_t element_bytes);

/// HDF5's variant, over big-endian 16-bit words.
std::uint32_t fletcher32(ConstBytes in);

void swap_byte_order(Bytes voxels, std::size_t width);

}  // namespace brickcache
