#pragma once

#include <optional>

#include "client/graphics/opengl.h"
#include "client/opengl_view.h"
#include "tools/graphics/shader_canvas.h"

namespace brickcache {

/// A compute shader, from all but its #version line.
Handle<GLuint> compile_gl_shader(const std::string& text);

/// It makes a context of its own current on this thread.
class OpenGlCanvas final : public ShaderCanvas {
 public:
  OpenGlCanvas(const DeviceInfo& device, bool checked);

  BasicView& open(const Volume& volume, std::uint64_t atlas_bytes) override;
  void draw(const Scene& scene) override;
  Pixels pixels() override;

  /// For the benchmark's baseline.
  void load_whole(std::span<const std::uint16_t> voxels, VoxelCoord shape);
  void draw_whole(const Scene& scene);

 private:
  void dispatch(GLuint program, const Scene& scene);

  Handle<void*> context_;
  Handle<GLuint> scene_;
  Handle<GLuint> pixels_;
  std::pair<int, int> size_;
  std::optional<OpenGlView> view_;
  Handle<GLuint> program_;
  Handle<GLuint> whole_;
  Handle<GLuint> whole_program_;
};

}  // namespace brickcache
