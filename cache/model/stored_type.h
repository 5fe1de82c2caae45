#pragma once

#include <string_view>
#include "proto/volume.h"

namespace brickcache {

/// How a file stores a voxel.
struct StoredType {
  VoxelType type = VoxelType::uint8;
  bool big_endian = false;
  bool half = false;  ///< The bits of a float16, with `type` uint16. It is served as float32.

  std::size_t width() const { return width_of(type); }
  friend bool operator==(const StoredType&, const StoredType&) = default;
};

/// `kind` is NumPy's letter. Throws `unsupported`, naming the type.
StoredType stored_type(char kind, std::size_t width, bool big_endian);

/// From a name such as "uint16", which is little-endian, or from NumPy's ">u2". Throws `unsupported`.
StoredType stored_type(std::string_view name);

}  // namespace brickcache
