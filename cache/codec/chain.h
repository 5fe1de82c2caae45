// A stored chunk is bytes and the codecs that made them. This undoes those, for every format.
#pragma once

#include <functional>
#include <string>

#include "cache/codec/buffer.h"

namespace brickcache {

struct Codec {
  enum class Kind : std::uint8_t {
    zlib,
    gzip,
    zstd,
    blosc,
    bzip2,
    xz,
    lzf,
    lz4,
    sized_lz4,
    hdf5_lz4,
    java_lz4,
    szip,
    bitshuffle,
    shuffle,  ///< Its first parameter is the size of an element.
    crc32c,   ///< These three come before the bytes if they have a parameter.
    crc32,
    adler32,
    fletcher32,
    other,  ///< Its format brings the decoder.
  };

  Kind kind = Kind::other;
  std::string name;  ///< As users are shown it.
  std::vector<unsigned> parameters{};
  std::function<std::size_t(ConstBytes in, Bytes out)> decoder{};

  bool is_checksum() const { return kind >= Kind::crc32c && kind <= Kind::fletcher32; }

  /// As the decompressors do. Not for a checksum.
  std::size_t decode(ConstBytes in, Bytes out) const;
};

/// Fills `out`, checking every length and checksum. The codecs are in the order of writing.
void decode_chain(std::span<const Codec* const> codecs, Buffer stored, Bytes out);

/// The same, where all codecs apply. The stored bytes start with a header of so many that is passed over.
void decode_chain(const std::vector<Codec>& codecs, Buffer stored, Bytes out, std::size_t header_bytes = 0);

/// As "shuffle+gzip", or "none".
std::string names_of(const std::vector<Codec>& codecs);

}  // namespace brickcache
