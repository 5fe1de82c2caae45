// Reads a virtual dataset from its sources. libhdf5 could, but it keeps them all open, and takes one that it
// fails to open for fill without a word.
#pragma once

#include <list>

#include "cache/source/hdf5/mapping.h"
#include "cache/source/hdf5/selection.h"

namespace brickcache {

class VirtualSources {
 public:
  /// Notes their files in the volume's. The array must outlive this.
  VirtualSources(const Hdf5Array& array, const Axes& axes, Files& files);

  /// The chunks of the first source, which the array is best read in. Empty if it has none.
  const StoredIndex& chunk() const { return chunk_; }

  /// As H5Dread would, where `in_file` selects `box`. Throws if a source is lost, or is not what its mapping
  /// takes it for.
  void read(const VoxelBox& box, hid_t in_file, hid_t in_memory, std::byte* memory);

 private:
  struct Part {
    std::size_t mapping = 0;
    VoxelBox box;
  };

  /// By its file's path and its own name.
  using OpenSource = std::pair<std::pair<std::string, std::string>, std::shared_ptr<Hdf5SelectionReader>>;

  std::shared_ptr<Hdf5SelectionReader> open(const Hdf5Mapping& mapping);
  void follow(const Hdf5Mapping& mapping, int depth);
  void read_mapping(const Hdf5Mapping& mapping, hid_t in_file, hid_t in_memory, std::byte* memory, int depth);

  const Hdf5Array& array_;
  Files& files_;
  std::vector<Part> parts_;
  std::list<OpenSource> open_;  // Most recently used first.
  StoredIndex chunk_;
  std::size_t followed_ = 0;
};

}  // namespace brickcache
