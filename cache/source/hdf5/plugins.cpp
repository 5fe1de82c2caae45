#include "cache/source/hdf5/plugins.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <string>
#include <vector>

#include "proto/error.h"
#include "util/handle.h"

namespace brickcache {

// libhdf5 has no call that gives a filter's function, but each plugin has.
const H5Z_class2_t* find_plugin(H5Z_filter_t id) {
  if (id < H5Z_FILTER_RESERVED || H5Zfilter_avail(id) <= 0) return nullptr;
  std::vector<std::string> libraries;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*bytes*/, void* names) {
        static_cast<std::vector<std::string>*>(names)->emplace_back(library->dlpi_name);
        return 0;
      },
      &libraries);
  for (const std::string& name : libraries) {
    void* const opened = ::dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (opened == nullptr) continue;
    const Handle<void*> library(opened, ::dlclose);
    const auto kind = reinterpret_cast<H5PL_type_t (*)()>(::dlsym(opened, "H5PLget_plugin_type"));
    const auto info = reinterpret_cast<const H5Z_class2_t* (*)()>(::dlsym(opened, "H5PLget_plugin_info"));
    if (kind != nullptr && info != nullptr && kind() == H5PL_TYPE_FILTER && info()->id == id) return info();
  }
  return nullptr;
}

std::size_t run_plugin(const H5Z_class2_t& plugin, ConstBytes in, Bytes out,
                       std::span<const unsigned> parameters) {
  // The filter may replace the buffer with one of its own.
  std::size_t room = std::max(in.size(), out.size());
  void* buffer = H5allocate_memory(room, false);
  if (buffer == nullptr) throw std::bad_alloc();
  const Handle<void**> owner(&buffer, [](void** last) { H5free_memory(*last); });
  copy_bytes(in, static_cast<std::byte*>(buffer));
  const std::size_t bytes =
      plugin.filter(H5Z_FLAG_REVERSE, parameters.size(), parameters.data(), in.size(), &room, &buffer);
  if (bytes == 0 || bytes > out.size())
    throw Error(ErrorCode::unreadable,
                fmt::format("filter {} finds it damaged, or more than a chunk", plugin.id));
  std::copy_n(static_cast<const std::byte*>(buffer), bytes, out.begin());
  return bytes;
}

}  // namespace brickcache
