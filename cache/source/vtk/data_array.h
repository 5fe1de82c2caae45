// The bytes of one binary DataArray: a header of sizes, then the voxels, plain or in compressed blocks, all
// raw or in Base64.
#pragma once

#include "cache/codec/chain.h"
#include "cache/store/byte_streams.h"
#include "cache/store/files.h"

namespace brickcache {

struct VtkDataArray {
  std::string path;
  std::uint64_t offset = 0;
  bool base64 = false;
  bool big_endian = false;
  std::size_t word_bytes = 4;       ///< Of a number in the header.
  std::vector<Codec> compressor{};  ///< None, or one.

  /// Of the voxels of an array that is neither encoded nor compressed. Throws unless it has so many bytes.
  std::uint64_t plain_offset(std::uint64_t bytes, Files& files) const;

  /// Of any other. The files outlive the stream.
  std::unique_ptr<ByteStream> open(std::uint64_t bytes, Files& files) const;
};

}  // namespace brickcache
