#include "tools/graphics/shader_canvas.h"

#include <algorithm>

namespace brickcache {

ShaderScene::ShaderScene(const Scene& scene)
    : eye(scene.eye),
      width(scene.width),
      forward(scene.forward),
      height(scene.height),
      right(scene.right),
      pixel_angle(scene.pixel_angle),
      down(scene.down),
      step_voxels(scene.step_voxels),
      background(scene.background),
      fixed_level(scene.fixed_level),
      window_lo(scene.window_lo),
      window_scale(scene.window_scale),
      clear_below(scene.clear_below),
      maximum(scene.mode == RenderMode::maximum ? 1 : 0),
      lit(scene.lit ? 1 : 0),
      nearest(scene.nearest ? 1 : 0) {
  invariant(scene.mode == RenderMode::maximum || scene.mode == RenderMode::composite,
            "the shader has two modes");
  std::ranges::copy(scene.materials, materials.begin());
}

}  // namespace brickcache
