// One mapping of a virtual dataset: which voxels of which source go where.
#pragma once

#include "cache/source/hdf5/array.h"

namespace brickcache {

std::size_t mappings_of(const Hdf5Array& array);

class Hdf5Mapping {
 public:
  Hdf5Mapping(const Hdf5Array& array, std::size_t index) : array_(array), index_(index) {}

  std::string source_path() const;
  std::string source_name() const;

  /// The first and last place that it fills along each axis. Empty if it has no end, or fills nothing.
  std::pair<StoredIndex, StoredIndex> bounds() const;

  struct Selections {
    Hdf5Id in_array;
    Hdf5Id in_source;
  };

  /// Of equally many voxels. Throws `unreadable` if the source is not what the mapping takes it for.
  Selections selections(const Hdf5Array& source) const;

 private:
  Hdf5Id place() const;

  const Hdf5Array& array_;
  std::size_t index_;
};

}  // namespace brickcache
