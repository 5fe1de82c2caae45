// The sources of a virtual dataset. libhdf5 reads them, but takes a lost one for fill without a word.
#pragma once

#include "cache/source/hdf5_array.h"

namespace brickcache {

class VirtualSources {
 public:
  /// Notes their files in the volume's.
  VirtualSources(const Hdf5Array& array, const Axes& axes, Files& files);

  /// The chunks of the first source, which the array is best read in. Empty if it has none.
  const StoredIndex& chunk() const { return chunk_; }

  /// Touches the files that this part comes from. Throws if one is lost, or is not what the mapping takes it
  /// for.
  void require(const VoxelBox& box) const;

 private:
  struct Part {
    VoxelBox box;
    std::vector<std::string> paths{};
    SharedError lost{};
  };

  void follow(const Hdf5Array& array, std::size_t mapping, Part& part, int depth);

  Files& files_;
  std::vector<Part> parts_;
  StoredIndex chunk_;
  std::size_t followed_ = 0;
};

}  // namespace brickcache
