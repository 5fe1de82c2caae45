// A NumPy .npy file in C order, written a box at a time in any order.
#pragma once

#include <string>

#include "proto/volume.h"
#include "tools/common/output_file.h"
#include "util/voxels/copy.h"

namespace brickcache {

class NpyFile {
 public:
  /// The array holds the voxels of `box`.
  NpyFile(const std::string& path, const VoxelBox& box, VoxelType type);

  void write(const ConstVoxelView& part);
  void commit() { file_.commit(); }

 private:
  VoxelBox box_;
  std::string header_;
  OutputFile file_;
};

}  // namespace brickcache
