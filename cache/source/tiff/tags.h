// The tags of one page as they lie in the file. libtiff drops a repeated tag, and mangles some vendors' own.
#pragma once

#include <string>
#include <vector>

#include "cache/store/byte_streams.h"

namespace brickcache {

class TiffTags {
 public:
  TiffTags(const std::string& path, std::uint64_t page);

  /// How many values it has. 0 if it is absent.
  std::uint64_t count(std::uint16_t tag) const;

  /// Of each time that it is there, for a tag of bytes or text. A long one is cut short.
  std::vector<std::string> texts(std::uint16_t tag) const;
  std::string text(std::uint16_t tag) const;

 private:
  struct Entry {
    std::uint16_t tag = 0;
    std::uint64_t count = 0;
    std::uint64_t offset = 0;
  };

  std::string bytes_at(std::uint64_t offset, std::uint64_t bytes) const;

  std::unique_ptr<ByteStream> file_;
  std::vector<Entry> entries_;
};

}  // namespace brickcache
