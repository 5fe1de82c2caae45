// Reads any selection of a dataset, as H5Dread would, but with each chunk checked as `Hdf5Chunks` does.
#pragma once

#include "cache/source/hdf5/chunks.h"

namespace brickcache {

/// It must not move.
class Hdf5SelectionReader {
 public:
  Hdf5SelectionReader(const Hdf5File& file, const std::string& name, Files& files);

  const Hdf5Array& array() const { return array_; }

  /// Empty if it is not chunked.
  StoredIndex chunk_shape() const { return chunks_ ? chunks_->shape() : StoredIndex(); }

  /// Converts what `from` selects to `type`, and puts it where `to` selects in `memory`.
  void read(hid_t from, hid_t type, hid_t to, std::byte* memory);

 private:
  void read_through_library(hid_t from, hid_t type, hid_t to, std::byte* memory) const;
  void read_chunk(Hdf5Chunks& chunks, const StoredIndex& origin, hid_t from, hid_t type, hid_t to,
                  std::byte* memory) const;

  Hdf5Array array_;
  Files& files_;
  std::optional<Hdf5Chunks> chunks_;
};

}  // namespace brickcache
