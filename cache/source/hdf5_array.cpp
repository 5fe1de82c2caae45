#include "cache/source/hdf5_array.h"

#include <fmt/format.h>

#include <algorithm>

#include "proto/error.h"
#include "proto/request.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxListed = 20;
constexpr std::size_t kMetadataCacheBytes = std::size_t{1} << 20;

Hdf5Id open_file(const std::string& path) {
  const Hdf5Id access = hdf5_own(H5Pcreate(H5P_FILE_ACCESS), "make a property list");
  // Decoded chunks are cached where all readers reach them, and rows are read with nothing around them.
  hdf5_check(H5Pset_cache(access.get(), 0, 0, 0, 0), "turn the chunk cache off");
  hdf5_check(H5Pset_sieve_buf_size(access.get(), 0), "turn the sieve off");
  H5AC_cache_config_t cache{};
  cache.version = H5AC__CURR_CACHE_CONFIG_VERSION;
  hdf5_check(H5Pget_mdc_config(access.get(), &cache), "size the metadata cache");
  cache.max_size = cache.min_size = cache.initial_size = kMetadataCacheBytes;
  hdf5_check(H5Pset_mdc_config(access.get(), &cache), "size the metadata cache");

  const hid_t file = H5Fopen(path.c_str(), H5F_ACC_RDONLY, access.get());
  if (file < 0 && hdf5_cause().find("signature not found") != std::string::npos) {
    throw Error(ErrorCode::unsupported, "it is not an HDF5 file");
  }
  if (file < 0 && hdf5_cause().find("already open for write") != std::string::npos) {
    throw Error(ErrorCode::unreadable,
                "it is marked as being written: wait until its writer closes it, or run h5clear -s on it if "
                "the writer crashed");
  }
  return hdf5_own(file, "open it as HDF5");
}

std::vector<std::string> dataset_names(hid_t file) {
  std::vector<std::string> names;
  const auto keep = [](hid_t /*root*/, const char* name, const H5O_info_t* info, void* list) -> herr_t {
    if (info->type == H5O_TYPE_DATASET) static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  hdf5_check(H5Ovisit2(file, H5_INDEX_NAME, H5_ITER_INC, keep, &names, H5O_INFO_BASIC), "list its arrays");
  return names;
}

/// A file's datasets, sorted into candidates and the rest.
class Contents {
 public:
  explicit Contents(hid_t file) {
    for (const std::string& name : dataset_names(file)) {
      const Hdf5Id dataset =
          hdf5_own(H5Dopen2(file, name.c_str(), H5P_DEFAULT), ("open its array " + name).c_str());
      const H5T_class_t kind = H5Tget_class(hdf5_own(H5Dget_type(dataset.get()), "read a type").get());
      const StoredIndex shape = hdf5_shape(dataset.get());
      const bool numbers = kind == H5T_INTEGER || kind == H5T_FLOAT || kind == H5T_ENUM;
      (numbers && shape.size() >= kAxes ? candidates_ : others_)
          .push_back({name, stored_shape_text(shape) + (numbers ? "" : ", not plain numbers")});
    }
  }

  const std::string& only_candidate() const {
    if (candidates_.size() == 1) return candidates_.front().name;
    if (candidates_.empty()) {
      throw Error(
          ErrorCode::not_found,
          "it has no 3D array of numbers (links to other files are not followed; a 2D array needs --array)" +
              listing());
    }
    throw Error(ErrorCode::ambiguous, fmt::format("it has {} candidate arrays, so choose one with --array{}",
                                                  candidates_.size(), listing()));
  }

  std::string listing() const {
    const std::vector<Entry>& entries = candidates_.empty() ? others_ : candidates_;
    std::string text = entries.empty() ? "" : ". It holds:";
    for (std::size_t i = 0; i < std::min(entries.size(), kMaxListed); ++i) {
      text += fmt::format("\n  {}  ({})", entries[i].name.substr(0, 400), entries[i].description);
    }
    if (entries.size() > kMaxListed) text += fmt::format("\n  and {} more", entries.size() - kMaxListed);
    return text;
  }

 private:
  struct Entry {
    std::string name;
    std::string description;
  };
  std::vector<Entry> candidates_;
  std::vector<Entry> others_;
};

template <class Getter>
std::string text_of(hid_t id, Getter get) {
  const ssize_t length = get(id, nullptr, 0);
  hdf5_check(length, "read a name");
  std::string text(static_cast<std::size_t>(length), '\0');
  get(id, text.data(), text.size() + 1);
  return text;
}

/// Voxels in other files would escape the check for changes, and libhdf5 reads a lost one as fill.
void refuse_other_files(const Hdf5Array& array, const std::string& path) {
  if (const std::string owner = text_of(array.dataset.get(), H5Fget_name);
      owner != text_of(array.file.get(), H5Fget_name)) {
    throw Error(ErrorCode::unsupported,
                fmt::format("external links are not supported: open {} instead of {}", owner, path));
  }
  if (array.layout == H5D_VIRTUAL) throw Error(ErrorCode::unsupported, "virtual datasets are not supported");
  if (H5Pget_external_count(array.creation.get()) != 0) {
    throw Error(ErrorCode::unsupported, "arrays stored in external raw files are not supported");
  }
}

void learn_type(Hdf5Array& array) {
  Hdf5Id stored = hdf5_own(H5Dget_type(array.dataset.get()), "read the voxel type");
  // An enumeration, such as h5py's booleans, is served as its integers.
  if (H5Tget_class(stored.get()) == H5T_ENUM)
    stored = hdf5_own(H5Tget_super(stored.get()), "read the voxel type");

  const H5T_class_t type_class = H5Tget_class(stored.get());
  const std::size_t width = H5Tget_size(stored.get());
  if (type_class != H5T_INTEGER && type_class != H5T_FLOAT) {
    throw Error(ErrorCode::unsupported, "its voxels are not plain numbers, but strings, records or the like");
  }
  const char kind = type_class == H5T_FLOAT ? 'f' : H5Tget_sign(stored.get()) == H5T_SGN_NONE ? 'u' : 'i';
  const auto* traits = std::ranges::find_if(
      kVoxelTypes, [&](const VoxelTraits& each) { return each.kind == kind && each.width == width; });
  if (traits == kVoxelTypes.end()) {
    throw Error(ErrorCode::unsupported, fmt::format("{}{} voxels are not supported",
                                                    kind == 'f'   ? "float"
                                                    : kind == 'u' ? "uint"
                                                                  : "int",
                                                    8 * width));
  }
  array.type = static_cast<VoxelType>(traits - kVoxelTypes.begin());
  const std::array native{H5T_NATIVE_UINT8,  H5T_NATIVE_INT8,  H5T_NATIVE_UINT16, H5T_NATIVE_INT16,
                          H5T_NATIVE_UINT32, H5T_NATIVE_INT32, H5T_NATIVE_UINT64, H5T_NATIVE_INT64,
                          H5T_NATIVE_FLOAT,  H5T_NATIVE_DOUBLE};
  array.memory_type = native[static_cast<std::size_t>(array.type)];
  const Hdf5Id plain = hdf5_own(H5Tcopy(array.memory_type), "copy a type");
  array.big_endian = H5Tget_order(stored.get()) == H5T_ORDER_BE;
  if (array.big_endian) hdf5_check(H5Tset_order(plain.get(), H5T_ORDER_BE), "copy a type");
  array.plain_bits = H5Tequal(plain.get(), stored.get()) > 0;
  array.stored_type = std::move(stored);
}

}  // namespace

Hdf5Array::Hdf5Array(const std::string& path, const std::string& wanted_name) : file(open_file(path)) {
  name = wanted_name.empty() ? Contents(file.get()).only_candidate() : wanted_name;
  const hid_t opened = H5Dopen2(file.get(), name.c_str(), H5P_DEFAULT);
  if (opened < 0) {
    const std::string cause = hdf5_cause();
    throw Error(ErrorCode::not_found, fmt::format("cannot open an array named {} ({}){}", name, cause,
                                                  Contents(file.get()).listing()));
  }
  dataset = hdf5_own(opened, "open the array");
  creation = hdf5_own(H5Dget_create_plist(opened), "read how the array is stored");
  layout = H5Pget_layout(creation.get());
  refuse_other_files(*this, path);
  name = text_of(opened, H5Iget_name);
  if (name.starts_with('/')) name.erase(0, 1);
  if (name.size() > kMaxNameBytes) {
    throw Error(ErrorCode::over_limit,
                fmt::format("its array's name is longer than {} bytes", kMaxNameBytes));
  }
  shape = hdf5_shape(opened);
  if (std::ranges::count(shape, 0U) > 0) {
    throw Error(ErrorCode::unsupported,
                fmt::format("the array is empty: it is {}", stored_shape_text(shape)));
  }
  learn_type(*this);
}

}  // namespace brickcache
