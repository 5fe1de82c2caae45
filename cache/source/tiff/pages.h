// Where the pages of a TIFF file are. libtiff would parse each page's tags to find the next.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace brickcache {

struct TiffPages {
  /// Throws `unreadable` if the chain of pages is broken, or leads back to itself.
  explicit TiffPages(const std::string& path);

  std::vector<std::uint64_t> all;   ///< Their offsets.
  std::vector<std::uint64_t> full;  ///< Without thumbnails.
};

}  // namespace brickcache
