#include "tools/common/region.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "proto/error.h"
#include "util/text.h"

namespace brickcache {
std::int64_t parse_count(std::string_view text) {
  std::int64_t value = 0;
  const char* const last = text.end();
  const auto [end, status] = std::from_chars(text.begin(), last, value);
  if (status != std::errc{} || end != last || value < 0) {
    throw Error(ErrorCode::bad_request, fmt::format("'{}' is not a whole number from 0 up", text));
  }
  return value;
}

float parse_number(std::string_view text) {
  float value = 0;
  const auto [end, status] = std::from_chars(text.begin(), text.end(), value);
  if (status != std::errc{} || end != text.end() || !std::isfinite(value)) {
    throw Error(ErrorCode::bad_request, fmt::format("'{}' is not a number that a float32 can hold", text));
  }
  return value;
}

std::array<std::int64_t, kAxes> parse_triple(std::string_view text) {
  const auto parts = split_at(text, ',');
  if (parts.size() != kAxes)
    throw Error(ErrorCode::bad_request, fmt::format("'{}' is not of the form Z,Y,X", text));
  return {parse_count(parts[0]), parse_count(parts[1]), parse_count(parts[2])};
}

Region::Region(std::string_view text) {
  const auto ranges = split_at(text, ',');
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    const auto ends = split_at(ranges.size() == kAxes ? ranges[axis] : "", ':');
    if (ends.size() > 2 || ends.empty() || (ends.size() == 1 && ends[0].empty())) {
      throw Error(ErrorCode::bad_request,
                  fmt::format("'{}' is not of the form Z0:Z1,Y0:Y1,X0:X1, or Z,:,: for one plane", text));
    }
    lo_[static_cast<int>(axis)] = ends[0].empty() ? 0 : parse_count(ends[0]);
    if (ends.size() == 1) hi_[axis] = std::min(parse_count(ends[0]), INT64_MAX - 1) + 1;
    if (ends.size() == 2 && !ends[1].empty()) hi_[axis] = parse_count(ends[1]);
  }
}

VoxelBox Region::within(VoxelCoord shape) const {
  const VoxelBox box{
      lo_, VoxelCoord::per_axis([&](int i) { return hi_[static_cast<std::size_t>(i)].value_or(shape[i]); })};
  for (int i = 0; i < kAxes; ++i) {
    if (box.hi[i] > shape[i] || box.lo[i] >= shape[i]) {
      throw Error(ErrorCode::bad_request,
                  fmt::format("the region {} goes past the end of {}: the volume is {}", to_string(box),
                              "zyx"[i], shape_text(shape)));
    }
  }
  if (box.empty()) {
    throw Error(ErrorCode::bad_request,
                fmt::format("the region {} is empty: each end must be past its start", to_string(box)));
  }
  return box;
}

}  // namespace brickcache
