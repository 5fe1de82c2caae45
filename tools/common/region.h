// Numbers, positions and regions as the command line writes them. All of it throws `bad_request`.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "proto/geometry.h"

namespace brickcache {

float parse_number(std::string_view text);

/// A decimal number from 0 up.
std::int64_t parse_count(std::string_view text);

/// "Z,Y,X".
std::array<std::int64_t, kAxes> parse_triple(std::string_view text);

class Region {
 public:
  /// The whole volume.
  Region() = default;

  /// "Z0:Z1,Y0:Y1,X0:X1". An end is not included, and either side of a colon may be left out.
  explicit Region(std::string_view text);

  VoxelBox within(VoxelCoord shape) const;

 private:
  VoxelCoord lo_;
  std::array<std::optional<std::int64_t>, kAxes> hi_;
};

}  // namespace brickcache
