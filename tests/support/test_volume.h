// Volumes for tests: what they hold, and HDF5 files of them.
#pragma once

#include <hdf5.h>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "proto/volume.h"
#include "util/handle.h"

namespace brickcache::test {

using Voxels = std::vector<std::byte>;

struct TestVolume {
  VoxelCoord shape;
  VoxelType type = VoxelType::uint16;
  std::uint64_t seed = 1;
  VoxelBox hole{};  ///< Zero inside.

  VoxelBox box() const { return {{}, shape}; }

  /// Dense. Those outside the volume are zero.
  Voxels voxels(const VoxelBox& wanted) const;

  /// As the one array of a new file, contiguous unless `chunk` is given.
  void write(const std::string& path, std::optional<VoxelCoord> chunk = std::nullopt) const;
};

hid_t native_type(VoxelType type);
std::vector<hsize_t> dims_of(VoxelCoord coord);

/// Throws if libhdf5 failed.
hid_t checked(hid_t result);
Handle<hid_t> owned(hid_t id);

/// An array in a file being written.
class TestArray {
 public:
  struct Options {
    hid_t type = H5T_NATIVE_UINT16;
    std::vector<hsize_t> chunk{};
    std::function<void(hid_t creation)> configure{};
    std::vector<hsize_t> max_shape{};
    std::string name = "volume";
  };

  TestArray(hid_t file, const std::vector<hsize_t>& shape, const Options& options);

  hid_t id() const { return dataset_.get(); }
  void set_spacing(const std::array<double, kAxes>& spacing) const;
  void write_all(hid_t memory_type, std::span<const std::byte> voxels) const;
  void write_box(const TestVolume& volume, const VoxelBox& box) const;
  void write_chunk(VoxelCoord origin, std::span<const std::byte> stored,
                   std::uint32_t skipped_filters = 0) const;

 private:
  Handle<hid_t> dataset_;
};

Handle<hid_t> create_file(const std::string& path, bool newest_format = false, hsize_t user_block_bytes = 0);

/// Overwrites bytes in place, at the first occurrence of `old_bytes`.
void patch_file(const std::string& path, std::string_view old_bytes, std::string_view new_bytes);

/// 16 gzip chunks of 32³ along x, of which the one at x = 256 is not a gzip stream.
TestVolume write_damaged_volume(const std::string& path);

}  // namespace brickcache::test
