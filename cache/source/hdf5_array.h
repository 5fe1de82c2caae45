// Opens an HDF5 file, chooses the array in it, and learns its voxel type.
#pragma once

#include <string>

#include "cache/source/hdf5_library.h"

namespace brickcache {

struct Hdf5Array {
  /// Without a name, takes the file's one candidate: an array of numbers with three axes or more.
  Hdf5Array(const std::string& path, const std::string& wanted_name);

  Hdf5Id file;
  Hdf5Id dataset;
  Hdf5Id creation;  ///< The dataset's creation properties.
  std::string name;
  StoredIndex shape;
  H5D_layout_t layout = H5D_CONTIGUOUS;

  VoxelType type = VoxelType::uint8;
  Hdf5Id stored_type;
  hid_t memory_type = H5I_INVALID_HID;
  bool plain_bits = false;  ///< Stored as in memory, except perhaps for the byte order.
  bool big_endian = false;
};

}  // namespace brickcache
