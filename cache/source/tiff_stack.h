// A volume whose slices are pages, of one TIFF file or of many.
#pragma once

#include <functional>

#include "cache/source/placement.h"
#include "cache/source/tiff_file.h"

namespace brickcache {

struct TiffPlane {
  static constexpr std::size_t kOnlyPage = SIZE_MAX;

  std::string path;  ///< Empty if the plane is missing.
  std::size_t page = 0;
  std::uint16_t sample = 0;
};

struct TiffStack {
  const char* format = "TIFF";

  /// The axes that count pages, slowest first. A pixel's samples multiply the one named c, or become it.
  StoredIndex shape;
  std::vector<AxisMeaning> axes;
  std::array<AxisMeaning, 2> in_page{};

  /// By the place of a page in `shape`.
  std::function<TiffPlane(std::uint64_t)> plane;
  bool counts_thumbnails = false;
};

Source open_tiff_stack(const Opening& opening, TiffStack stack);

/// For a file whose description is OME-XML.
Source open_ome_tiff(const Opening& opening, const std::string& xml, std::uint16_t samples);

}  // namespace brickcache
