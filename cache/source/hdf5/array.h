// A dataset of an HDF5 file, and its voxel type.
#pragma once

#include <string>

#include "cache/source/hdf5/file.h"
#include "cache/source/source.h"

namespace brickcache {

struct Hdf5Array {
  Hdf5Array(const Hdf5File& owner, const std::string& wanted_name);

  /// For an array in one run: tells `files` of the bytes from the one place to the other.
  void touch(Files& files, const StoredIndex& first, const StoredIndex& last) const;

  Hdf5Id dataset;
  Hdf5Id file;       ///< The one that the dataset is in, which a link may have led to.
  Hdf5Id creation;   ///< The dataset's creation properties.
  std::string path;  ///< Of `file`.
  std::string name;
  StoredIndex shape;
  H5D_layout_t layout = H5D_CONTIGUOUS;

  VoxelType type = VoxelType::uint8;
  StoredType stored;  ///< What its bits are served as. A layout may know better than the dataset does.
  Hdf5Id file_type;
  Hdf5Id memory_type;
  bool plain_bits = false;  ///< Stored as in memory, except perhaps for the byte order.
  bool big_endian = false;
};

std::unique_ptr<Array> open_hdf5_voxels(Hdf5Array array, const Axes& axes, Files& files);

}  // namespace brickcache
