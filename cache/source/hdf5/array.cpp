#include "cache/source/hdf5/array.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "cache/source/chunked.h"
#include "proto/error.h"
#include "proto/request.h"
#include "util/text.h"

namespace brickcache {
namespace {

Hdf5Id native_type_of(StoredType stored) {
  const std::array native{H5T_NATIVE_UINT8,  H5T_NATIVE_INT8,  H5T_NATIVE_UINT16, H5T_NATIVE_INT16,
                          H5T_NATIVE_UINT32, H5T_NATIVE_INT32, H5T_NATIVE_UINT64, H5T_NATIVE_INT64,
                          H5T_NATIVE_FLOAT,  H5T_NATIVE_DOUBLE};
  Hdf5Id type = hdf5_own(
      H5Tcopy(stored.half ? H5T_NATIVE_FLOAT : native[static_cast<std::size_t>(stored.type)]), "copy a type");
  if (stored.half && (H5Tset_fields(type.get(), 15, 10, 5, 0, 10) < 0 || H5Tset_size(type.get(), 2) < 0 ||
                      H5Tset_ebias(type.get(), 15) < 0))
    hdf5_check(-1, "describe float16");
  return type;
}

void learn_type(Hdf5Array& array) {
  Hdf5Id stored = hdf5_own(H5Dget_type(array.dataset.get()), "read the voxel type");
  hdf5_check_bits(stored.get());
  // An enumeration, such as h5py's booleans, is served as its integers.
  if (H5Tget_class(stored.get()) == H5T_ENUM)
    stored = hdf5_own(H5Tget_super(stored.get()), "read the voxel type");

  const H5T_class_t type_class = H5Tget_class(stored.get());
  if (type_class != H5T_INTEGER && type_class != H5T_FLOAT) {
    throw Error(ErrorCode::unsupported, "its voxels are not plain numbers, but strings, records or the like");
  }
  const char kind = type_class == H5T_FLOAT ? 'f' : H5Tget_sign(stored.get()) == H5T_SGN_NONE ? 'u' : 'i';
  array.stored = stored_type(kind, H5Tget_size(stored.get()), false);
  array.type = array.stored.type;
  array.memory_type = native_type_of(array.stored);
  const Hdf5Id plain = native_type_of(array.stored);
  array.big_endian = H5Tget_order(stored.get()) == H5T_ORDER_BE;
  if (array.big_endian) hdf5_check(H5Tset_order(plain.get(), H5T_ORDER_BE), "copy a type");
  array.plain_bits = H5Tequal(plain.get(), stored.get()) > 0;
  if (array.stored.half && !array.plain_bits)
    throw Error(ErrorCode::unsupported,
                "16-bit floats other than IEEE's, such as bfloat16, are not supported");
  array.file_type = std::move(stored);
}

}  // namespace

Hdf5Array::Hdf5Array(const Hdf5File& owner, const std::string& wanted_name)
    : dataset(owner.open(wanted_name)), name(fmt::format("{}", fmt::join(words_of(wanted_name, "/"), "/"))) {
  if (H5Iget_type(dataset.get()) != H5I_DATASET) throw Error(ErrorCode::not_found, name + " is not an array");
  file = hdf5_own(H5Iget_file_id(dataset.get()), "find the array's file");
  path = hdf5_file_name(dataset.get());
  creation = hdf5_own(H5Dget_create_plist(dataset.get()), "read how the array is stored");
  layout = H5Pget_layout(creation.get());
  // libhdf5 looks for them in the working folder, and reads zeros past their end.
  if (H5Pget_external_count(creation.get()) != 0)
    throw Error(ErrorCode::unsupported, "arrays stored in external raw files are not supported");
  if (name.size() > kMaxNameBytes) {
    throw Error(ErrorCode::over_limit,
                fmt::format("its array's name is longer than {} bytes", kMaxNameBytes));
  }
  shape = hdf5_shape(dataset.get());
  if (std::ranges::count(shape, 0U) > 0) {
    throw Error(ErrorCode::unsupported,
                fmt::format("the array is empty: it is {}", stored_shape_text(shape)));
  }
  learn_type(*this);
}

void Hdf5Array::touch(Files& files, const StoredIndex& first, const StoredIndex& last) const {
  const haddr_t start = files.in_memory().hashed(path) ? H5Dget_offset(dataset.get()) : HADDR_UNDEF;
  if (start == HADDR_UNDEF) return;
  const StoredIndex strides = strides_of(shape, width_of(type));
  const auto offset_of = [&](const StoredIndex& place) {
    return std::inner_product(place.begin(), place.end(), strides.begin(), std::uint64_t{start});
  };
  files.touch(path, offset_of(first), offset_of(last) - offset_of(first) + width_of(type));
}

}  // namespace brickcache
