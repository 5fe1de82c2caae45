#include "cache/source/dicom/library.h"

#include <dlfcn.h>

#include <filesystem>

#include "proto/error.h"

namespace brickcache {

const DicomLibrary& dicom_library() {
  static const DicomLibrary* const library = [] {
    // A build, an installed tree and a wheel all have it there.
    const std::filesystem::path path =
        std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../lib/brickcache/dicom.so";
    void* const module = ::dlopen(path.c_str(), RTLD_NOW);
    const void* const found = module == nullptr ? nullptr : ::dlsym(module, "kBrickcacheDicomLibrary");
    if (found == nullptr)
      throw Error(ErrorCode::system, std::string("cannot load the reader of DICOM: ") + ::dlerror());
    const auto& loaded = *static_cast<const DicomLibrary*>(found);
    if (std::string_view(loaded.version) != BRICKCACHE_VERSION)
      throw Error(
          ErrorCode::system,
          "its reader of DICOM has been upgraded since the daemon started: end that with brickcache stop");
    return &loaded;
  }();
  return *library;
}

}  // namespace brickcache
