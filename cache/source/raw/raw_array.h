// A dense array in one file or several, plain or packed: what most formats without chunks come down to.
#pragma once

#include <algorithm>
#include <bit>

#include "cache/source/placement.h"
#include "cache/source/source.h"
#include "cache/store/packed_stream.h"

namespace brickcache {

struct RawPart {
  static constexpr std::int64_t kAtTheEnd = -1;

  std::string path;
  std::int64_t offset = 0;  ///< Of the voxels, in the unpacked bytes if there is a stream.
  std::optional<PackedStream> stream{};
};

struct RawLayout {
  StoredIndex shape;
  StoredType stored;
  std::vector<AxisMeaning> axes;  ///< One for each stored axis.
  std::vector<RawPart> parts;     ///< Each has an equal share of the array, in whole rows.

  /// For a part whose bytes have to be decoded in some other way, which `codec` names.
  std::function<std::unique_ptr<ByteStream>()> decode{};
  std::string codec{};

  bool first_axis_fastest = false;  ///< As in Fortran. The axes are still served in the order of `shape`.
};

/// The parts of a header that names its files one by one. Throws unless they divide the slowest axis, or are
/// one for each place along the slowest few.
void require_even_parts(const RawLayout& layout);

/// The names that a pattern such as "slice%03d.raw 1 40 2" stands for. Anything else is one name.
std::vector<std::string> numbered_names(const std::string& text);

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
