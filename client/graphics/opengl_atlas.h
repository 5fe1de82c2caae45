// An OpenGL texture that is filled from the daemon's slots: by a kernel if they are on the GPU, and else by
// uploads.
#pragma once

#include "client/atlas/cuda_atlas.h"
#include "client/graphics/opengl.h"
#include "client/link/daemon_link.h"

namespace brickcache {

class OpenGlAtlas {
 public:
  OpenGlAtlas(DaemonLink& link, VoxelType type, const AtlasShape& shape);

  GLuint texture() const { return texture_.get(); }

  /// The slots are read until the work that is then in `stream` has finished.
  void fill(std::span<const Placed> bricks);
  CudaStream stream() const { return cuda_ ? cuda_->own_stream() : nullptr; }

 private:
  void upload(std::span<const Placed> bricks) const;

  DaemonLink& link_;
  VoxelType type_;
  AtlasShape shape_;
  Handle<GLuint> texture_ = make_gl_texture(GL_TEXTURE_3D);
  std::unique_ptr<CudaAtlas> cuda_;
};

}  // namespace brickcache
