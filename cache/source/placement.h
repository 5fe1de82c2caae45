// Where a volume lies in the world, from what its file says of each axis.
#pragma once

#include <cmath>

#include "cache/source/axes.h"

namespace brickcache {

struct AxisMeaning {
  std::string name{};
  double step = NAN;  ///< Negative where the coordinate falls.
  double first = 0;   ///< The coordinate of the first voxel's centre.
  std::string unit{};
};

/// A step that says which way its axis runs, and nothing else.
inline double direction_of(double step) {
  return step < 0 ? -HUGE_VAL : std::nan("");
}

/// For `Axes`: 't', 'c' or '?' for each.
std::string declared_axes(const std::vector<AxisMeaning>& meanings);

/// Sets the resolved spec, the axes' names and counts and, where the steps are known, the spacing and the
/// transform. Spatial axes that are named x, y and z in another order than the stored one are placed as they
/// are named.
void describe_axes(VolumeInfo& info, const VolumeSpec& spec, const Axes& axes,
                   const std::vector<AxisMeaning>& meanings);

/// For a file that gives a matrix. One that is not finite, or flattens the volume, is left out.
void set_transform(VolumeInfo& info, const Transform& transform, const std::string& unit,
                   const char* world = "");

/// After `describe_axes`. They are left out unless there is one for each channel, and not thousands.
void set_channel_looks(VolumeInfo& info, std::vector<ChannelLook> looks);

/// `stored * scale + offset`. A scale of 0, or one that is not finite, means none.
void set_value_scaling(VolumeInfo& info, double scale, double offset);

}  // namespace brickcache
