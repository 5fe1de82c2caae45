// A dense array in one file or several, plain or gzipped: what NRRD, NIfTI, MRC, bare raw and large ImageJ
// files share.
#pragma once

#include <algorithm>
#include <bit>

#include "cache/source/placement.h"
#include "cache/source/source.h"
#include "cache/store/byte_streams.h"

namespace brickcache {

struct RawPart {
  static constexpr std::int64_t kAtTheEnd = -1;

  std::string path;
  std::int64_t offset = 0;                     ///< Of the voxels, in the unpacked bytes if there is a stream.
  std::optional<std::uint64_t> gzip_offset{};  ///< Where the stream starts.
};

struct RawLayout {
  StoredIndex shape;
  StoredType stored;
  std::vector<AxisMeaning> axes;  ///< One for each stored axis.
  std::vector<RawPart> parts;     ///< Each has an equal share of the array, in whole rows.

  /// For a part whose bytes have to be decoded in some other way, which `codec` names.
  std::function<std::unique_ptr<ByteStream>()> decode{};
  std::string codec = "gzip";
};

/// With its one level, and its axes described.
Source open_raw(const Opening& opening, const char* format, RawLayout layout);

/// A fixed-size number of a binary header, which must be long enough.
template <class Number>
Number header_field(std::string_view head, std::size_t at, bool big_endian) {
  std::array<char, sizeof(Number)> bytes{};
  head.copy(bytes.data(), bytes.size(), at);
  if (big_endian) std::ranges::reverse(bytes);
  return std::bit_cast<Number>(bytes);
}

}  // namespace brickcache
