// Draws with march.glsl and no window, for the benchmark and the tests.
#pragma once

#include <string>

#include "tools/render/canvas.h"

namespace brickcache {

/// What march.glsl takes of a scene.
struct ShaderScene {
  explicit ShaderScene(const Scene& scene);

  Float3 eye;
  int width;
  Float3 forward;
  int height;
  Float3 right;
  float pixel_angle;
  Float3 down;
  float step_voxels;
  Float3 background;
  int fixed_level;
  float window_lo;
  float window_scale;
  float clear_below;
  int maximum;
  int lit;
  int nearest;
  std::uint64_t view = 0;
  std::array<Material, kMaterials> materials{};

  unsigned block_columns() const { return static_cast<unsigned>(ceil_div(width, 8)); }
  unsigned block_rows() const { return static_cast<unsigned>(ceil_div(height, 16)); }
  std::size_t pixel_count() const {
    return static_cast<std::size_t>(width) * static_cast<std::size_t>(height);
  }
};

class ShaderCanvas {
 public:
  ShaderCanvas() = default;
  ShaderCanvas(const ShaderCanvas&) = delete;
  ShaderCanvas& operator=(const ShaderCanvas&) = delete;
  virtual ~ShaderCanvas() = default;

  /// In place of the last one.
  virtual BasicView& open(const Volume& volume, std::uint64_t atlas_bytes) = 0;

  /// One frame, until it has been drawn.
  virtual void draw(const Scene& scene) = 0;
  virtual Pixels pixels() = 0;

  /// The warnings and errors of the API's own checks, if it was made with those.
  std::vector<std::string> complaints;
};

}  // namespace brickcache
