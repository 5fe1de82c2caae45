#include "cache/source/hdf5/library.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "cache/source/hdf5/filters.h"
#include "proto/error.h"

namespace brickcache {

namespace {

/// libhdf5 passes over some failed allocations, and is then in no state to go on.
void throw_if_memory_ran_out() {
  if (errno != ENOMEM) return;
  errno = 0;
  throw std::bad_alloc();
}

/// A destructor cannot throw, so this has the new-handler end the reader.
void close_id(hid_t id) {
  const int before = std::exchange(errno, 0);
  H5Idec_ref(id);
  if (const std::new_handler give_up = std::get_new_handler(); errno == ENOMEM && give_up != nullptr)
    give_up();
  errno = before;
}

bool bits_fit(hid_t type, std::size_t bytes) {
  const auto fits = [&](std::size_t first, std::size_t count) {
    return count > 0 && first + count <= 8 * bytes;
  };
  const int offset = H5Tget_offset(type);
  if (offset < 0 || !fits(static_cast<std::size_t>(offset), H5Tget_precision(type))) return false;
  if (H5Tget_class(type) != H5T_FLOAT) return true;
  std::size_t sign = 0;
  std::size_t exponent = 0;
  std::size_t exponent_bits = 0;
  std::size_t mantissa = 0;
  std::size_t mantissa_bits = 0;
  hdf5_check(H5Tget_fields(type, &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits), "read a type");
  return fits(sign, 1) && fits(exponent, exponent_bits) && fits(mantissa, mantissa_bits);
}

}  // namespace

void start_hdf5() {
  // A lock would shut out the file's writer. This variable overrides every other way to say so.
  ::setenv("HDF5_USE_FILE_LOCKING", "FALSE", 1);
  // These would lead links to other files than the ones that are watched.
  ::unsetenv("HDF5_EXT_PREFIX");
  ::unsetenv("HDF5_VDS_PREFIX");
  hdf5_check(H5open(), "start libhdf5");
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  register_filters();
}

std::string hdf5_linked_path(const std::string& parent, const std::string& name) {
  const std::filesystem::path target(name);
  std::error_code absent;
  if (target.is_absolute() && std::filesystem::exists(target, absent)) return name;
  return std::filesystem::path(parent).parent_path() / (target.is_absolute() ? target.filename() : target);
}

std::string hdf5_cause() {
  throw_if_memory_ran_out();
  std::string cause;
  const auto keep_first = [](unsigned /*depth*/, const H5E_error2_t* entry, void* text) -> herr_t {
    auto& kept = *static_cast<std::string*>(text);
    if (kept.empty() && entry->desc != nullptr) kept = entry->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  if (cause.starts_with("bad version number")) {
    cause += ". Unless it is damaged, it uses a format newer than libhdf5 " H5_PACKAGE_VERSION
             ". The wheel has HDF5 2. Or rewrite it with h5repack --low=0 --high=2, or from h5py with "
             "libver='v110'";
  }
  return cause.empty() ? "libhdf5 gave no reason" : cause.substr(0, 400);
}

void hdf5_check(std::int64_t status, const char* action) {
  throw_if_memory_ran_out();
  if (status < 0) throw Error(ErrorCode::unreadable, fmt::format("cannot {}: {}", action, hdf5_cause()));
}

Hdf5Id hdf5_own(hid_t id, const char* action) {
  hdf5_check(id, action);
  return {id, close_id};
}

StoredIndex hdf5_shape(hid_t dataset) {
  const Hdf5Id space = hdf5_own(H5Dget_space(dataset), "read the array's shape");
  std::vector<hsize_t> shape(H5S_MAX_RANK);
  const int rank = H5Sget_simple_extent_dims(space.get(), shape.data(), nullptr);
  hdf5_check(rank, "read the array's shape");
  return {shape.begin(), shape.begin() + rank};
}

void hdf5_check_bits(hid_t type) {
  const H5T_class_t kind = H5Tget_class(type);
  if (kind != H5T_INTEGER && kind != H5T_FLOAT && kind != H5T_ENUM) return;
  const Hdf5Id number = hdf5_own(kind == H5T_ENUM ? H5Tget_super(type) : H5Tcopy(type), "read a type");
  const std::size_t bytes = H5Tget_size(type);
  if (H5Tget_size(number.get()) != bytes || !bits_fit(number.get(), bytes))
    throw Error(ErrorCode::unreadable, "a number type is damaged: its bits do not fit its bytes");
}

}  // namespace brickcache
