// The XML of a VTK file, without the voxels that lie in it. They may be gigabytes, and need not be text.
#pragma once

#include <cstdint>
#include <pugixml.hpp>
#include <string>

namespace brickcache {

struct VtkOutline {
  explicit VtkOutline(const std::string& path);

  /// In place of its text, an element has the offset in the file at which that starts.
  pugi::xml_document document;
  std::uint64_t appended_offset = 0;  ///< Of the first byte of appended data. 0 if there is none.
};

}  // namespace brickcache
