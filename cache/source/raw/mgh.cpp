// FreeSurfer's MGH, and MGZ, which is that gzipped. All of it is big-endian.
#include <fmt/format.h>

#include <map>

#include "cache/source/formats.h"
#include "cache/source/raw/raw_array.h"
#include "util/text.h"

namespace brickcache {

std::optional<Source> open_mgh(const Opening& opening, const FileHead& start) {
  constexpr std::int64_t kHeaderBytes = 284;
  const std::string_view head = start.bytes;
  // It has no signature.
  const std::string name = lower_case(opening.spec.path);
  if (!name.ends_with(".mgh") && !name.ends_with(".mgz") && !name.ends_with(".mgh.gz")) return std::nullopt;
  const auto word = [&](std::size_t i) { return header_field<std::int32_t>(head, 4 * i, true); };
  const auto real = [&](std::size_t i) {
    return static_cast<double>(header_field<float>(head, 30 + 4 * i, true));
  };
  // Above its lowest byte, the version says what the voxels are for.
  if (std::ssize(head) < kHeaderBytes || (word(0) & 0xff) != 1 ||
      std::min({word(1), word(2), word(3), word(4)}) < 1)
    throw Error(ErrorCode::unreadable, "its MGH header is damaged or truncated");
  const std::map<int, const char*> types{{0, "u1"}, {1, ">i4"}, {3, ">f4"}, {4, ">i2"}, {10, ">u2"}};
  if (!types.contains(word(5)))
    throw Error(ErrorCode::unsupported, fmt::format("MGH voxels of type {} are not supported", word(5)));
  RawLayout layout{{}, stored_type(types.at(word(5))), {}, {{opening.spec.path, kHeaderBytes, start.stream}}};
  for (std::size_t i = word(4) > 1 ? 4 : 3; i > 0; --i) {
    layout.shape.push_back(static_cast<std::uint64_t>(word(i)));
    layout.axes.push_back({std::string(1, "xyzt"[i - 1])});
  }
  Source source = open_raw(opening, "MGH", std::move(layout));
  if (header_field<std::int16_t>(head, 28, true) <= 0) return source;
  // Three voxel sizes, the direction of each axis, and where the voxel at half of the shape lies.
  Transform transform{};
  for (std::size_t row = 0; row < kAxes; ++row) {
    transform[2 - row][kAxes] = real(12 + row);
    for (std::size_t axis = 0; axis < kAxes; ++axis) {
      transform[2 - row][2 - axis] = real(axis) * real(3 + 3 * axis + row);
      transform[2 - row][kAxes] -= transform[2 - row][2 - axis] * word(1 + axis) / 2;
    }
  }
  set_transform(source.info, transform, "millimeter", "RAS");
  // The directions need not be of unit length.
  if (source.info.transform) source.info.spacing = {std::abs(real(2)), std::abs(real(1)), std::abs(real(0))};
  return source;
}

}  // namespace brickcache
