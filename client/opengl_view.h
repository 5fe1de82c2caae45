// Out-of-core rendering in OpenGL 4.5. Link brickcache::opengl. docs/graphics.md is the guide.
//
//   const char* sources[] = {"#version 450\n", view.glsl().c_str(), my_shader};
//   ...
//   view.begin_frame();
//   glDispatchCompute(...);
//   view.end_frame();
#pragma once

#include "view.h"

namespace brickcache {

struct OpenGlOptions {
  /// The most that its texture takes.
  std::uint64_t atlas_bytes = std::uint64_t{1} << 30;

  // Views that one shader looks into must differ in all of these.
  unsigned binding =
      6;  ///< It takes this binding of uniform buffers, and this and the next of shader storage buffers.
  unsigned texture_unit = 15;
  std::string prefix = "bc_";  ///< Of the names in `glsl`.
};

/// Its context must be current for each call, and when it is destroyed. With a daemon on a GPU, it must be on
/// that GPU.
class OpenGlView : public BasicView {
 public:
  explicit OpenGlView(const Volume& volume, const OpenGlOptions& options = {});

  /// The text of shading/view.glsl, to put between a shader's #version line and its own code. It suits any
  /// view with the same options and type of voxel.
  const std::string& glsl() const;

  /// Copies the bricks that have come into the atlas, updates the page table, and binds both. It leaves other
  /// state as it is, and waits for no load.
  void begin_frame();

  /// Call it after the frame's last draw or dispatch that looks into the view.
  void end_frame();
};

}  // namespace brickcache
