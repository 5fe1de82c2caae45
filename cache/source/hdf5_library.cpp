#include "cache/source/hdf5_library.h"

#include <fmt/format.h>

#include <cstdlib>
#include <memory>

#include "cache/source/codecs.h"
#include "proto/error.h"

namespace brickcache {
namespace {

/// For pipelines that libhdf5 runs, such as scale-offset followed by LZ4.
std::size_t lz4_filter(unsigned flags, std::size_t /*count*/, const unsigned* /*parameters*/,
                       std::size_t stored_bytes, std::size_t* buffer_bytes, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  try {
    const ConstBytes in(static_cast<const std::byte*>(*buffer), stored_bytes);
    const std::uint64_t bytes = hdf5_lz4_decoded_bytes(in);
    // LZ4 shrinks nothing more than 255 times.
    if (bytes == 0 || bytes / 256 > stored_bytes)
      throw Error(ErrorCode::unreadable, "its LZ4 header is damaged");
    std::unique_ptr<void, decltype(&H5free_memory)> out(H5allocate_memory(bytes, false), H5free_memory);
    if (!out) return 0;
    decode_hdf5_lz4(in, {static_cast<std::byte*>(out.get()), bytes});
    H5free_memory(std::exchange(*buffer, out.release()));
    *buffer_bytes = bytes;
    return bytes;
  } catch (const Error& error) {
    H5Epush2(H5E_DEFAULT, __FILE__, "lz4_filter", __LINE__, H5E_ERR_CLS, H5E_PLINE, H5E_CANTFILTER, "%s",
             error.what());
    return 0;
  }
}

}  // namespace

void start_hdf5() {
  // A lock would shut out the file's writer. This variable overrides every other way to say so.
  ::setenv("HDF5_USE_FILE_LOCKING", "FALSE", 1);
  hdf5_check(H5open(), "start libhdf5");
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  const H5Z_class2_t lz4{H5Z_CLASS_T_VERS, kLz4Filter, 0, 1, "lz4", nullptr, nullptr, lz4_filter};
  hdf5_check(H5Zregister(&lz4), "register the LZ4 filter");
}

std::string hdf5_cause() {
  std::string cause;
  const auto keep_first = [](unsigned /*depth*/, const H5E_error2_t* entry, void* text) -> herr_t {
    auto& kept = *static_cast<std::string*>(text);
    if (kept.empty() && entry->desc != nullptr) kept = entry->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  if (cause.starts_with("bad version number")) {
    cause += ". Unless it is damaged, it uses a format newer than libhdf5 " H5_PACKAGE_VERSION
             ": rewrite it with h5repack --low=0 --high=2, or from h5py with libver='v110'";
  }
  return cause.empty() ? "libhdf5 gave no reason" : cause.substr(0, 400);
}

void hdf5_check(std::int64_t status, const char* action) {
  if (status < 0) throw Error(ErrorCode::unreadable, fmt::format("cannot {}: {}", action, hdf5_cause()));
}

Hdf5Id hdf5_own(hid_t id, const char* action) {
  hdf5_check(id, action);
  return {id, H5Idec_ref};
}

StoredIndex hdf5_shape(hid_t dataset) {
  const Hdf5Id space = hdf5_own(H5Dget_space(dataset), "read the array's shape");
  std::vector<hsize_t> shape(H5S_MAX_RANK);
  const int rank = H5Sget_simple_extent_dims(space.get(), shape.data(), nullptr);
  hdf5_check(rank, "read the array's shape");
  return {shape.begin(), shape.begin() + rank};
}

}  // namespace brickcache
