// A NumPy .npy file or a TIFF stack: a header, then the voxels in C order, written a box at a time in any
// order.
#pragma once

#include <string>

#include "proto/volume.h"
#include "tools/common/output_file.h"
#include "util/voxels/copy.h"

namespace brickcache {

bool is_tiff_name(const std::string& path);

class ArrayFile {
 public:
  /// The array holds the voxels of `box` of that level. The path's ending chooses the format.
  ArrayFile(const std::string& path, const VoxelBox& box, const VolumeInfo& volume, const LevelInfo& level);

  void write(const ConstVoxelView& part);
  void commit() { file_.commit(); }

 private:
  VoxelBox box_;
  std::string header_;
  OutputFile file_;
};

}  // namespace brickcache
