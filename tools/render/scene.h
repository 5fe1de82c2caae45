// Everything that the ray marcher needs to know of a picture, as plain data for a kernel.
#pragma once

#include <cstdint>

#include "client/device_view.h"

namespace brickcache {

enum class RenderMode : std::uint8_t { composite, maximum, isosurface, slice };

struct Material {
  Float3 colour;
  float extinction = 0;  ///< For each world unit.
};

inline constexpr int kMaterials = 128;

struct Scene {
  int width = 0;
  int height = 0;

  // In world units, with the volume's first corner at the origin. `right` and `down` are one pixel long
  // at the end of `forward`, which is 1 long.
  Float3 eye;
  Float3 forward;
  Float3 right;
  Float3 down;
  float pixel_angle = 0;
  float slice_distance = 0;

  /// Samples lie this many voxels apart, at whole steps and a half from the eye.
  float step_voxels = 0.5F;

  /// If it is not negative, the footprint is taken as this level's voxel everywhere.
  int fixed_level = -1;

  RenderMode mode = RenderMode::composite;
  bool skipping = true;
  bool nearest = false;
  bool label_colours = false;  ///< A value above 0 picks a material by its remainder, not by the window.
  bool lit = true;
  float window_lo = 0;
  float window_scale = 1;         ///< One over the window's width.
  float clear_below = -INFINITY;  ///< No material absorbs below this value. NaN is clear too.
  float missing = NAN;            ///< Markers that are drawn as NaN is.
  float other_missing = NAN;
  float iso = 0;
  float sign = 1;  ///< The scene's values are the stored ones times this, but for the markers.
  Float3 background;

  /// Evenly over the window. Values beyond it take the first or the last.
  Material materials[kMaterials];  // NOLINT(modernize-avoid-c-arrays): std::array has no device code.
};

struct SampleCounts {
  unsigned long long taken = 0;
  unsigned long long at_wanted_level = 0;
};

}  // namespace brickcache
