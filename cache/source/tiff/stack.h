// A volume whose slices are pages, of one TIFF file or of many.
#pragma once

#include <functional>

#include "cache/source/placement.h"
#include "cache/source/tiff/file.h"

namespace brickcache {

struct TiffPlane {
  static constexpr std::size_t kOnlyPage = SIZE_MAX;

  std::string path;  ///< Empty if the plane is missing.
  std::size_t page = 0;
  std::uint16_t sample = 0;
};

struct TiffStack {
  const char* format = "TIFF";

  PageFormat page;  ///< Of all its pages.

  /// The axes that count pages, slowest first.
  StoredIndex shape;
  std::vector<AxisMeaning> axes;
  std::array<AxisMeaning, 2> in_page{};

  /// By the place of a page in `shape`.
  std::function<TiffPlane(std::uint64_t)> plane;
  bool counts_thumbnails = false;

  /// A pixel's samples multiply the axis that has this name, or become it.
  AxisMeaning samples{"c"};

  /// Throws unless a file that has just been opened is the one that was meant.
  std::function<void(const TiffFile&)> check = [](const TiffFile& /*file*/) {};

  /// A file that has been walked already, and its pages.
  std::pair<std::string, TiffFile::SharedPages> walked{};
};

/// So many pages of the file as slices, from this one on, with the sizes that the present page gives.
TiffStack stack_like(const TiffFile& file, std::uint64_t slices, std::uint64_t first_page = 0);

Source open_tiff_stack(const Opening& opening, TiffStack stack);

/// For a stack that has only its first page, the present one, and the other planes straight after that.
Source open_tiff_run(const Opening& opening, const TiffStack& stack, const TiffFile& file);

}  // namespace brickcache
