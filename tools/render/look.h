// From what a user says of a picture, and what the volume suggests, to a scene.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "proto/value_range.h"
#include "proto/volume.h"
#include "tools/render/scene.h"

namespace brickcache {

struct TransferPoint {
  float value = 0;
  Float3 colour;
  float opacity = 0;  ///< From 0 to 1.
};

/// "VALUE:RRGGBB:OPACITY,..." with two or more rising values. Throws `bad_request`.
std::vector<TransferPoint> parse_transfer(std::string_view text);

/// What the volume suggests.
struct Contrast {
  ValueRange window;
  float threshold = 0;  ///< Between its dark and its bright voxels.
  float backdrop = 0;   ///< The mean of those that surround the subject.
  bool bright_backdrop = false;
};

/// Nothing if the sampled values are all the same.
std::optional<Contrast> contrast_of(const Preview& preview, const VolumeInfo& volume);
Contrast contrast_of(ValueRange range);

struct Look {
  std::optional<RenderMode>
      mode{};  ///< By default: the isosurface if it is given, a slice of a flat volume, else composited.
  int width = 960;
  int height = 720;
  std::optional<float> azimuth{};  ///< In degrees. By default a slice is seen straight on, the rest aslant.
  std::optional<float> elevation{};
  float zoom = 1;
  std::optional<VoxelCoord> centre{};
  std::optional<ValueRange> window{};
  std::optional<float> iso{};
  std::vector<TransferPoint> transfer{};
  float density = 1;
  std::optional<int> level{};
  std::optional<float> step_voxels{};
  bool skipping = true;
  bool lit = true;
};

/// Users speak in the values that the voxels stand for. Scenes and contrasts have the stored ones, times this
/// sign, so that both rise together.
float sign_of_values(const VolumeInfo& volume);
ValueRange times_sign(ValueRange range, float sign);
Look in_stored_values(Look look, const VolumeInfo& volume);
float shown_value(float stored, const VolumeInfo& volume);

/// The camera frames `subject`, turned by `orbit` more degrees.
Scene make_scene(const Look& look, const Contrast& contrast, const VolumeInfo& volume,
                 const VoxelBox& subject, float orbit);

/// Angles are in degrees: at 0 and 0 it looks along z, with x to the right and y down.
void aim(Scene& scene, float azimuth, float elevation, float field_of_view);

/// The values that can change the scene's picture. Nothing if it does not skip.
std::optional<ValueRange> visible_in(const Scene& scene);

}  // namespace brickcache
