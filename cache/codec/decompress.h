// Decompressors of whole chunks. They throw `unreadable` on damage, and never write past `out`. The caller
// must check the length that they return: after a short stream, the buffer's last contents would pass for
// voxels.
#pragma once

#include "cache/codec/streams.h"

namespace brickcache {

std::size_t inflate_zlib(ConstBytes in, Bytes out);
std::size_t inflate_gzip(ConstBytes in, Bytes out);
std::size_t decode_zstd(ConstBytes in, Bytes out);
std::size_t decode_blosc(ConstBytes in, Bytes out);
std::size_t decode_bzip2(ConstBytes in, Bytes out);
std::size_t decode_xz(ConstBytes in, Bytes out);
std::size_t decode_lzf(ConstBytes in, Bytes out);
std::size_t decode_lz4_block(ConstBytes in, Bytes out);

/// What the trailer of a gzip member says that it unpacks to.
std::uint64_t gzip_length(ConstBytes in);

/// Advances `in` past the member.
std::size_t inflate_gzip_member(ConstBytes& in, Bytes out);

/// Unlike the others, this fills all of its room or throws.
void decode_stream(const Stream& stream, std::byte* out);

std::size_t decode_hdf5_lz4(ConstBytes in, Bytes out);

/// numcodecs' LZ4: the decoded size in four bytes, then one block.
std::size_t decode_sized_lz4(ConstBytes in, Bytes out);

/// lz4-java's block stream, which N5 uses. Each block has "LZ4Block", a method, two sizes and a checksum.
std::size_t decode_java_lz4(ConstBytes in, Bytes out);

/// HDF5's szip: the decoded size in four bytes, then the stream. Its parameters are the options, the pixels
/// in a block, the bits in a pixel and the pixels in a line.
std::size_t decode_szip(ConstBytes in, Bytes out, std::span<const unsigned> parameters);

std::size_t decode_bitshuffle(ConstBytes in, Bytes out, std::span<const unsigned> parameters);

}  // namespace brickcache
