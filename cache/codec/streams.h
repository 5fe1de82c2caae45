// The containers that cut a chunk into streams, each of which can be decoded by itself.
#pragma once

#include <functional>
#include <optional>

#include "cache/codec/buffer.h"
#include "cache/model/packed_format.h"

namespace brickcache {

struct Stream {
  StreamKind kind = StreamKind::copy;
  ConstBytes stored;
  std::uint64_t bytes = 0;
};

/// Hears of a chunk's streams, in the order of what they decode to.
using StreamVisitor = std::function<void(const Stream&)>;

/// What the streams of a chunk decode to.
struct Shuffling {
  std::uint64_t bytes = 0;
  Shuffle shuffle = Shuffle::none;
  std::uint64_t element_bytes = 1;
  std::uint64_t block_bytes = 1;
  std::uint64_t shuffled_bytes = 0;  ///< The rest is plain.
};

// These throw `unreadable` if the container is damaged, or holds more than `most_bytes`.

/// HDF5's filter 32004: the decoded size (8 bytes) and the block size (4), then each block after its own
/// stored size (4), all big-endian. A block that did not shrink is stored as it is.
Shuffling walk_hdf5_lz4(ConstBytes in, std::uint64_t most_bytes, const StreamVisitor& visit);

/// HDF5's filter 32008. Its parameters are two of version, the element's size, the elements in a block, and
/// the compressor: 2 for LZ4, 3 for zstd. Fewer than eight elements at the end are a stream that is not
/// shuffled.
Shuffling walk_bitshuffle(ConstBytes in, std::uint64_t most_bytes, std::span<const unsigned> parameters,
                          const StreamVisitor& visit);

/// Throws `unsupported` for a chunk that only the library can decode.
Shuffling walk_blosc(ConstBytes in, std::uint64_t most_bytes, const StreamVisitor& visit);

/// Little-endian, as this machine is. The blocks' starts follow it, unless the chunk is stored as it is.
struct BloscHeader {
  std::uint8_t version;
  std::uint8_t codec_version;
  std::uint8_t flags;
  std::uint8_t element_bytes;
  std::uint32_t decoded_bytes;
  std::uint32_t block_bytes;
  std::uint32_t stored_bytes;
};

/// Throws `unreadable` unless the chunk is `sound`.
void require_sound_blosc(bool sound);

}  // namespace brickcache
