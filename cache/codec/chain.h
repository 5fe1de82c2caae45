// A stored chunk is bytes and the codecs that made them. This undoes those, for every format.
#pragma once

#include <functional>
#include <string>

#include "cache/codec/streams.h"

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

/// For a GPU to decode instead: checks the checksums that lie around the compressed bytes, and visits the
/// streams of those. Throws `unsupported` unless a shuffle is all that is left to undo after them.
Shuffling walk_chain(std::span<const Codec* const> codecs, ConstBytes stored, std::uint64_t bytes,
                     const StreamVisitor& visit);

/// A `Level`'s `stream_bytes`.
std::uint64_t usual_stream_bytes(std::span<const Codec* const> codecs, std::uint64_t chunk_bytes);

std::vector<const Codec*> chain_of(const std::vector<Codec>& codecs);

/// As "shuffle+gzip", or "none".
std::string names_of(const std::vector<Codec>& codecs);

}  // namespace brickcache
