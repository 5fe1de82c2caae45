#include "cache/source/hdf5/file.h"

#include <fmt/format.h>

#include <cstring>
#include <filesystem>

#include "proto/error.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr std::size_t kMetadataCacheBytes = std::size_t{1} << 20;
constexpr hssize_t kMaxSmallValues = 1 << 18;

Hdf5Id open_read_only(const std::string& path) {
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

template <class Getter>
std::string name_by(hid_t id, Getter get) {
  const ssize_t length = get(id, nullptr, 0);
  hdf5_check(length, "read a name");
  std::string text(static_cast<std::size_t>(length), '\0');
  get(id, text.data(), text.size() + 1);
  return text;
}

struct Following {
  Files& files;
  std::string failure{};
};

/// Notes the file before libhdf5 opens it, and stops it looking in the daemon's working folder.
herr_t follow_link(const char* parent, const char* /*group*/, const char* child, const char* /*object*/,
                   unsigned* /*flags*/, hid_t /*access*/, void* data) {
  auto& following = *static_cast<Following*>(data);
  try {
    following.files.add_header(hdf5_linked_path(parent, child));
    return 0;
  } catch (const Error& error) {
    following.failure = error.what();
    return -1;
  }
}

/// libhdf5 fails alike where a parent is missing or is no group, and where it could not look.
bool is_there(htri_t answer) {
  if (answer >= 0) return answer > 0;
  hid_t cause = H5I_INVALID_HID;
  const auto keep_first = [](unsigned depth, const H5E_error2_t* entry, void* kept) -> herr_t {
    if (depth == 0) *static_cast<hid_t*>(kept) = entry->min_num;
    return 0;
  };
  const std::string why = hdf5_cause();
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  if (cause != H5E_NOTFOUND && cause != H5E_BADTYPE)
    throw Error(ErrorCode::unreadable, "cannot look into it: " + why);
  return false;
}

/// Invalid unless it is there and holds a modest number of values.
std::pair<Hdf5Id, std::size_t> open_attribute(hid_t object, const char* name) {
  if (!is_there(H5Aexists(object, name))) return {};
  Hdf5Id attribute = hdf5_own(H5Aopen(object, name, H5P_DEFAULT), "read an attribute");
  const hssize_t count =
      H5Sget_simple_extent_npoints(hdf5_own(H5Aget_space(attribute.get()), "read an attribute").get());
  return {std::move(attribute), count > 0 && count <= kMaxSmallValues ? count : 0};
}

}  // namespace

Hdf5File::Hdf5File(const std::string& path, Files& files) : files_(files) {
  start_hdf5();
  files.open_in_libhdf5 = true;
  files.add_header(path);
  file_ = open_read_only(path);
}

bool Hdf5File::has(const std::string& name) const {
  return is_there(H5Lexists(id(), name.c_str(), H5P_DEFAULT));
}

Hdf5Id Hdf5File::open(const std::string& name) const {
  return open(name, files_);
}

Hdf5Id Hdf5File::open(const std::string& name, Files& files) const {
  Following following{files};
  const Hdf5Id access = hdf5_own(H5Pcreate(H5P_DATASET_ACCESS), "make a property list");
  hdf5_check(H5Pset_elink_cb(access.get(), follow_link, &following), "watch links");
  const hid_t object = H5Oopen(id(), name.c_str(), access.get());
  if (object < 0)
    throw Error(ErrorCode::not_found,
                fmt::format("cannot open {} ({})", name.substr(0, 400),
                            following.failure.empty() ? hdf5_cause() : following.failure));
  return hdf5_own(object, "open an object");
}

std::vector<std::string> Hdf5File::children(const std::string& group) const {
  std::vector<std::string> names;
  const auto keep = [](hid_t /*group*/, const char* name, const H5L_info_t* /*link*/, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  hdf5_check(H5Literate(open(group).get(), H5_INDEX_NAME, H5_ITER_INC, nullptr, keep, &names),
             "list a group");
  return names;
}

std::vector<Hdf5File::Dataset> Hdf5File::datasets() const {
  std::vector<std::string> names;
  const auto keep_dataset = [](hid_t /*root*/, const char* name, const auto* info, void* list) -> herr_t {
    if (info->type == H5O_TYPE_DATASET) static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  const auto keep_link = [](hid_t /*root*/, const char* name, const H5L_info_t* link, void* list) -> herr_t {
    if (link->type == H5L_TYPE_EXTERNAL) static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  hdf5_check(H5Ovisit2(id(), H5_INDEX_NAME, H5_ITER_INC, keep_dataset, &names, H5O_INFO_BASIC),
             "list its arrays");
  const std::size_t own = names.size();
  hdf5_check(H5Lvisit(id(), H5_INDEX_NAME, H5_ITER_INC, keep_link, &names), "list its links");
  const std::size_t linked = names.size();
  std::vector<Dataset> found;
  for (std::size_t i = 0; i < names.size(); ++i) {
    Files unnoted;
    unnoted.add_header(hdf5_file_name(id()));
    try {
      const Hdf5Id object = open(names[i], unnoted);
      if (H5Iget_type(object.get()) == H5I_DATASET) {
        const H5T_class_t kind = H5Tget_class(hdf5_own(H5Dget_type(object.get()), "read a type").get());
        found.push_back({names[i], hdf5_shape(object.get()),
                         kind == H5T_INTEGER || kind == H5T_FLOAT || kind == H5T_ENUM});
      } else if (std::vector<std::string> inner;
                 i < linked && H5Ovisit2(object.get(), H5_INDEX_NAME, H5_ITER_INC, keep_dataset, &inner,
                                         H5O_INFO_BASIC) >= 0) {
        for (const std::string& name : inner) names.push_back(names[i] + "/" + name);
      }
    } catch (const Error& error) {
      if (i < own) throw Error(ErrorCode::unreadable, error.what());
      found.push_back({names[i], {}, false, error.what()});
    }
  }
  return found;
}

std::string hdf5_file_name(hid_t object) {
  return name_by(object, H5Fget_name);
}

std::string hdf5_object_name(hid_t object) {
  const std::string name = name_by(object, H5Iget_name);
  return name.substr(name.starts_with('/') ? 1 : 0);
}

std::vector<std::string> hdf5_texts(hid_t object, const char* attribute) {
  const auto [opened, count] = open_attribute(object, attribute);
  if (count == 0) return {};
  const Hdf5Id type = hdf5_own(H5Aget_type(opened.get()), "read an attribute");
  const std::size_t size = H5Tget_size(type.get());
  if (H5Tget_class(type.get()) != H5T_STRING || size * count > 16 * kMaxSmallValues) return {};
  std::vector<std::string> texts(count);
  if (H5Tis_variable_str(type.get()) > 0) {
    std::vector<char*> pointers(count);
    hdf5_check(H5Aread(opened.get(), type.get(), static_cast<void*>(pointers.data())), "read an attribute");
    for (std::size_t i = 0; i < count; ++i) {
      if (pointers[i] != nullptr) texts[i] = pointers[i];
      H5free_memory(pointers[i]);
    }
    return texts;
  }
  std::vector<char> letters(size * count);
  hdf5_check(H5Aread(opened.get(), type.get(), letters.data()), "read an attribute");
  for (std::size_t i = 0; i < count; ++i)
    texts[i].assign(&letters[i * size], ::strnlen(&letters[i * size], size));
  return texts;
}

std::string hdf5_text(hid_t object, const char* attribute) {
  return std::string(trimmed(fmt::format("{}", fmt::join(hdf5_texts(object, attribute), ""))));
}

std::vector<double> hdf5_numbers(hid_t object, const char* attribute) {
  const auto [opened, count] = open_attribute(object, attribute);
  if (count == 0) return {};
  hdf5_check_bits(hdf5_own(H5Aget_type(opened.get()), "read an attribute").get());
  std::vector<double> numbers(count);
  if (H5Aread(opened.get(), H5T_NATIVE_DOUBLE, numbers.data()) < 0) numbers.clear();
  return numbers;
}

double hdf5_number(hid_t object, const char* attribute, double otherwise) {
  const std::vector<double> numbers = hdf5_numbers(object, attribute);
  return numbers.empty() ? otherwise : numbers[0];
}

std::vector<double> hdf5_values(hid_t dataset) {
  if (H5Iget_type(dataset) != H5I_DATASET) return {};
  hdf5_check_bits(hdf5_own(H5Dget_type(dataset), "read a type").get());
  const hssize_t count = H5Sget_simple_extent_npoints(hdf5_own(H5Dget_space(dataset), "read a shape").get());
  std::vector<double> values(count > 0 && count <= kMaxSmallValues ? count : 0);
  if (!values.empty() &&
      H5Dread(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()) < 0)
    values.clear();
  return values;
}

}  // namespace brickcache
