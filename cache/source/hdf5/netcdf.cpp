// NetCDF-4 keeps the length of an unlimited axis nowhere: each variable's dataset ends at its own last write.
#include <algorithm>
#include <cstring>

#include "cache/source/chunked.h"
#include "cache/source/hdf5/layouts.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

/// Of the scale itself, and of all that is attached to it.
std::uint64_t longest_along(hid_t scale) {
  const StoredIndex own = hdf5_shape(scale);
  std::uint64_t longest = own.empty() ? 0 : own[0];
  if (H5Aexists(scale, "REFERENCE_LIST") <= 0) return longest;
  struct User {
    hobj_ref_t dataset;
    unsigned axis;
  };
  constexpr const char* kAction = "read its dimensions";
  const Hdf5Id attribute = hdf5_own(H5Aopen(scale, "REFERENCE_LIST", H5P_DEFAULT), kAction);
  const Hdf5Id type = hdf5_own(H5Tcreate(H5T_COMPOUND, sizeof(User)), kAction);
  hdf5_check(H5Tinsert(type.get(), "dataset", offsetof(User, dataset), H5T_STD_REF_OBJ), kAction);
  hdf5_check(H5Tinsert(type.get(), "dimension", offsetof(User, axis), H5T_NATIVE_UINT), kAction);
  const hssize_t count = H5Sget_simple_extent_npoints(hdf5_own(H5Aget_space(attribute.get()), kAction).get());
  hdf5_check(count > (1 << 20) ? -1 : count, kAction);
  std::vector<User> users(static_cast<std::size_t>(count));
  hdf5_check(H5Aread(attribute.get(), type.get(), users.data()), kAction);
  for (const User& user : users) {
    // A variable may have been deleted since.
    const hid_t opened = H5Rdereference2(scale, H5P_DEFAULT, H5R_OBJECT, &user.dataset);
    if (opened < 0) continue;
    const StoredIndex shape = hdf5_shape(hdf5_own(opened, kAction).get());
    if (user.axis < shape.size()) longest = std::max(longest, shape[user.axis]);
  }
  return longest;
}

/// The variable's own, else NetCDF's for its type.
std::uint64_t fill_of(const Hdf5Array& array) {
  const hid_t type = array.memory_type.get();
  std::uint64_t bits = 0;
  if (hdf5_numbers(array.dataset.get(), "_FillValue").size() == 1) {
    const Hdf5Id attribute =
        hdf5_own(H5Aopen(array.dataset.get(), "_FillValue", H5P_DEFAULT), "read the fill value");
    hdf5_check(H5Aread(attribute.get(), type, &bits), "read the fill value");
    return bits;
  }
  with_voxel_type(array.type, [&]<class Voxel>(Voxel fill) {
    using Limits = std::numeric_limits<Voxel>;
    constexpr int kFurther = sizeof(Voxel) == 8 ? 1 : 0;
    if constexpr (Limits::is_integer) {
      fill = static_cast<Voxel>(Limits::is_signed ? Limits::min() + 1 + kFurther : Limits::max() - kFurther);
    } else {
      fill = static_cast<Voxel>(0x1.ep122);
    }
    std::memcpy(&bits, &fill, sizeof fill);
  });
  return bits;
}

class FilledOut final : public Array {
 public:
  FilledOut(Hdf5Array array, const StoredIndex& shape, const VolumeSpec& spec, Files& files)
      : fill_(fill_of(array)) {
    const Axes whole(shape, spec);
    stored = array.stored;
    if (std::ranges::equal(whole.position({}), array.shape, std::less())) {
      const Axes own(array.shape, spec);
      written_ = open_hdf5_voxels(std::move(array), own, files);
      level = written_->level;
      codec = written_->codec;
    }
    level.shape = whole.spatial(shape, 1);
  }

  std::vector<Damage> read(const VoxelView& tile) override {
    gather_voxels(reinterpret_cast<const std::byte*>(&fill_), {}, tile, tile.box);
    const VoxelBox box = written_ ? tile.box & written_->level.box() : VoxelBox{};
    if (box.empty()) return {};
    std::vector<std::byte> voxels(static_cast<std::size_t>(box.count()) * tile.width);
    const VoxelView part{voxels.data(), box, tile.width};
    std::vector<Damage> damage = written_->read(part);
    copy_voxels(part.as_const(), tile, box);
    return damage;
  }

 private:
  std::uint64_t fill_;
  std::unique_ptr<Array> written_;  // Null if the variable ends before this time point.
};

}  // namespace

StoredIndex netcdf_shape(const Hdf5File& file, const Hdf5Array& array) {
  StoredIndex shape = array.shape;
  std::vector<hsize_t> most(H5S_MAX_RANK);
  hdf5_check(H5Sget_simple_extent_dims(hdf5_own(H5Dget_space(array.dataset.get()), "read its shape").get(),
                                       nullptr, most.data()),
             "read its shape");
  const std::vector<Hdf5Id> scales = dimension_scales(array);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const hid_t scale = scales[i].get();
    if (most[i] == H5S_UNLIMITED && scale != 0 &&
        (H5Aexists(file.id(), "_NCProperties") > 0 || H5Aexists(scale, "_Netcdf4Dimid") > 0))
      shape[i] = std::max(shape[i], longest_along(scale));
  }
  return shape;
}

std::unique_ptr<Array> open_filled_out(Hdf5Array array, const StoredIndex& shape, const VolumeSpec& spec,
                                       Files& files) {
  return std::make_unique<FilledOut>(std::move(array), shape, spec, files);
}

}  // namespace brickcache
