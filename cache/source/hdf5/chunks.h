// Decodes the chunks of an HDF5 array without libhdf5's pipeline.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/codec/tile_packer.h"
#include "cache/source/hdf5/filters.h"
#include "cache/source/hdf5/index.h"

namespace brickcache {

class Hdf5Chunks {
 public:
  Hdf5Chunks(const Hdf5Array& array, Files& files);
  Hdf5Chunks(const Hdf5Chunks&) = delete;
  Hdf5Chunks& operator=(const Hdf5Chunks&) = delete;

  const StoredIndex& shape() const { return shape_; }
  std::uint64_t bytes() const { return bytes_; }

  /// Such as "shuffle+gzip".
  std::string codec() const;

  /// A filter of the array that is neither built in nor installed, as "filter 32015 (zstd)".
  std::optional<std::string> missing_filter() const;

  /// Decodes the chunk that starts at `origin` into `out`, as native voxels, checking every length, which
  /// libhdf5 does not. False if the chunk is one for libhdf5: it has other filters, or it cannot be
  /// fetched, and then only libhdf5 can tell an unwritten chunk from a damaged index.
  bool decode(const StoredIndex& origin, Bytes out) { return decode(origin, out, false); }

  /// All but the last step, if that is to unshuffle native voxels. Otherwise false.
  bool decode_shuffled(const StoredIndex& origin, Bytes out);

  /// Its bytes and the codecs that apply to it, into `chunk`, which points into what is returned. Nothing if
  /// it is one for libhdf5.
  std::optional<Buffer> fetch_stored(const StoredIndex& origin, StoredChunk& chunk);
  std::uint64_t stream_bytes() const {
    return array_.plain_bits ? usual_stream_bytes(applied(0), bytes_) : 0;
  }

  Hdf5Index& index() { return index_; }

 private:
  struct Filter {
    H5Z_filter_t id = 0;
    Codec codec;
  };

  bool decode(const StoredIndex& origin, Bytes out, bool leave_shuffled);
  std::uint64_t stored_bytes(const StoredIndex& origin);

  /// Returns a bit for each filter that was skipped.
  std::optional<std::uint32_t> fetch(const StoredIndex& origin, Bytes out) const;
  std::vector<const Codec*> applied(std::uint32_t skipped) const;
  void touch(const StoredIndex& origin) const;
  bool is_partial(const StoredIndex& origin) const;
  bool unfilter(Buffer stored, std::uint32_t skipped, Bytes out) const;
  void check_packed_length(H5Z_filter_t id, std::span<const unsigned> parameters, ConstBytes packed) const;

  const Hdf5Array& array_;
  Files& files_;
  StoredIndex shape_;
  std::uint64_t bytes_ = 0;
  Hdf5Index index_{array_, shape_};
  std::vector<Filter> filters_;  // In the order of writing.
  bool partial_chunks_unfiltered_ = false;
};

}  // namespace brickcache
