// Decompressors of whole chunks, as in codecs.h: they throw `unreadable` on damage, never write past `out`,
// and return a length that the caller must check.
#pragma once

#include "cache/codec/codecs.h"

namespace brickcache {

std::size_t inflate_gzip(ConstBytes in, Bytes out);
std::size_t decode_zstd(ConstBytes in, Bytes out);
std::size_t decode_blosc(ConstBytes in, Bytes out);
std::size_t decode_lzf(ConstBytes in, Bytes out);
std::size_t decode_lz4_block(ConstBytes in, Bytes out);

/// numcodecs' LZ4: the decoded size in four bytes, then one block.
std::size_t decode_sized_lz4(ConstBytes in, Bytes out);

/// HDF5's szip: the decoded size in four bytes, then the stream. Its parameters are the options, the pixels
/// in a block, the bits in a pixel and the pixels in a line.
std::size_t decode_szip(ConstBytes in, Bytes out, std::span<const unsigned> parameters);

/// HDF5's filter 32008. Its parameters are two of version, the element's size, the elements in a block, and
/// the compressor: 2 for LZ4, 3 for zstd.
std::size_t decode_bitshuffle(ConstBytes in, Bytes out, std::span<const unsigned> parameters);

}  // namespace brickcache
