#pragma once

#include "client/opengl_view.h"

namespace brickcache {

/// shading/view.glsl with its includes, which OpenGL cannot follow.
std::string shader_text_for(VoxelType type, const OpenGlOptions& options);

}  // namespace brickcache
