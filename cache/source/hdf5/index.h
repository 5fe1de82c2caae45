// The index of an HDF5 array's chunks: which are written, and whether it can be believed.
#pragma once

#include <optional>
#include <vector>

#include "cache/source/hdf5/array.h"

namespace brickcache {

class Hdf5Index {
 public:
  Hdf5Index(const Hdf5Array& array, const StoredIndex& chunk_shape)
      : array_(array), chunk_shape_(chunk_shape) {}

  /// 0 if the chunk is unwritten or cannot be looked up.
  std::uint64_t stored_bytes(const StoredIndex& origin) const;

  /// The origins of all written chunks, unless they are too many or the index is in doubt.
  std::optional<std::vector<StoredIndex>> written() const;

  /// Call it before taking a chunk for unwritten. The default index has no checksum, and a damaged key
  /// hides its chunk from a lookup without any error. Throws `unreadable` if the index contradicts itself.
  void require_sound();

 private:
  double places() const;
  std::optional<std::uint64_t> count() const;
  std::optional<std::vector<StoredIndex>> list(std::uint64_t chunks) const;
  bool audit() const;

  const Hdf5Array& array_;
  const StoredIndex& chunk_shape_;
  std::optional<bool> sound_;
};

}  // namespace brickcache
