#include "tests/support/test_volume.h"

#include <array>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include "tests/support/test_voxels.h"
#include "tools/harness/child_process.h"

namespace brickcache::test {

Voxels TestVolume::voxels(const VoxelBox& wanted) const {
  const std::size_t width = width_of(type);
  // The spare bytes let every voxel be stored with one 8-byte write; the next voxel overwrites the excess.
  Voxels result(static_cast<std::size_t>(wanted.count()) * width + sizeof(std::uint64_t));
  std::byte* next = result.data();
  wanted.for_each([&](VoxelCoord at) {
    const std::uint64_t value =
        box().contains(at) && !hole.contains(at) ? test_voxel(seed, at.z, at.y, at.x) : 0;
    std::memcpy(next, &value, sizeof value);
    next += width;
  });
  result.resize(result.size() - sizeof(std::uint64_t));
  return result;
}

void TestVolume::write(const std::string& path, std::optional<VoxelCoord> chunk) const {
  TestArray(create_file(path).get(), dims_of(shape),
            {native_type(type), chunk ? dims_of(*chunk) : std::vector<hsize_t>()})
      .write_all(native_type(type), voxels(box()));
}

hid_t native_type(VoxelType type) {
  const std::array types{H5T_NATIVE_UINT8,  H5T_NATIVE_INT8,  H5T_NATIVE_UINT16, H5T_NATIVE_INT16,
                         H5T_NATIVE_UINT32, H5T_NATIVE_INT32, H5T_NATIVE_UINT64, H5T_NATIVE_INT64,
                         H5T_NATIVE_FLOAT,  H5T_NATIVE_DOUBLE};
  return types.at(static_cast<std::size_t>(type));
}

std::vector<hsize_t> dims_of(VoxelCoord coord) {
  return {static_cast<hsize_t>(coord.z), static_cast<hsize_t>(coord.y), static_cast<hsize_t>(coord.x)};
}

hid_t checked(hid_t result) {
  if (result >= 0) return result;
  H5Eprint2(H5E_DEFAULT, stderr);
  throw std::runtime_error("libhdf5 failed in a test's set-up");
}

Handle<hid_t> owned(hid_t id) {
  return {checked(id), H5Idec_ref};
}

TestArray::TestArray(hid_t file, const std::vector<hsize_t>& shape, const Options& options) {
  const auto rank = static_cast<int>(shape.size());
  const auto space = owned(
      H5Screate_simple(rank, shape.data(), options.max_shape.empty() ? nullptr : options.max_shape.data()));
  const auto creation = owned(H5Pcreate(H5P_DATASET_CREATE));
  const auto link = owned(H5Pcreate(H5P_LINK_CREATE));
  checked(H5Pset_create_intermediate_group(link.get(), 1));
  if (!options.chunk.empty()) checked(H5Pset_chunk(creation.get(), rank, options.chunk.data()));
  if (options.configure) options.configure(creation.get());
  dataset_ = owned(H5Dcreate2(file, options.name.c_str(), options.type, space.get(), link.get(),
                              creation.get(), H5P_DEFAULT));
}

void TestArray::set_spacing(const std::array<double, kAxes>& spacing) const {
  const hsize_t count = kAxes;
  const auto attribute =
      owned(H5Acreate2(id(), "element_size_um", H5T_NATIVE_FLOAT,
                       owned(H5Screate_simple(1, &count, nullptr)).get(), H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Awrite(attribute.get(), H5T_NATIVE_DOUBLE, spacing.data()));
}

void TestArray::write_all(hid_t memory_type, std::span<const std::byte> voxels) const {
  checked(H5Dwrite(id(), memory_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, voxels.data()));
}

void TestArray::write_box(const TestVolume& volume, const VoxelBox& box) const {
  const auto count = dims_of(box.shape());
  const auto in_file = owned(H5Dget_space(id()));
  checked(H5Sselect_hyperslab(in_file.get(), H5S_SELECT_SET, dims_of(box.lo).data(), nullptr, count.data(),
                              nullptr));
  checked(H5Dwrite(id(), native_type(volume.type),
                   owned(H5Screate_simple(kAxes, count.data(), nullptr)).get(), in_file.get(), H5P_DEFAULT,
                   volume.voxels(box).data()));
}

void TestArray::write_chunk(VoxelCoord origin, std::span<const std::byte> stored,
                            std::uint32_t skipped_filters) const {
  checked(H5Dwrite_chunk(id(), H5P_DEFAULT, skipped_filters, dims_of(origin).data(), stored.size(),
                         stored.data()));
}

Handle<hid_t> create_file(const std::string& path, bool newest_format, hsize_t user_block_bytes) {
  const auto access = owned(H5Pcreate(H5P_FILE_ACCESS));
  const auto creation = owned(H5Pcreate(H5P_FILE_CREATE));
  if (newest_format) checked(H5Pset_libver_bounds(access.get(), H5F_LIBVER_LATEST, H5F_LIBVER_LATEST));
  checked(H5Pset_userblock(creation.get(), user_block_bytes));
  return owned(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation.get(), access.get()));
}

void patch_file(const std::string& path, std::string_view old_bytes, std::string_view new_bytes) {
  const std::size_t at = contents_of(path).find(old_bytes);
  if (at == std::string::npos) throw std::runtime_error("the bytes to patch are not in " + path);
  std::fstream(path, std::ios::in | std::ios::out | std::ios::binary).seekp(static_cast<std::streamoff>(at))
      << new_bytes;
}

TestVolume write_damaged_volume(const std::string& path) {
  const TestVolume volume{{32, 32, 512}};
  const TestArray array(
      create_file(path).get(), dims_of(volume.shape),
      {.chunk = {32, 32, 32}, .configure = [](hid_t creation) { H5Pset_deflate(creation, 1); }});
  array.write_box(volume, volume.box());
  array.write_chunk({0, 0, 256}, Voxels(100, std::byte{0x55}));
  return volume;
}

}  // namespace brickcache::test
