#version 450
#extension GL_GOOGLE_include_directive : require

#define BC_VOXEL_TYPE kVoxelType
layout(constant_id = 0) const int kVoxelType = 0;
#include "brickcache/client/shading/view.glsl"
#include "maximum.glsl"

layout(local_size_x = 8, local_size_y = 8) in;
layout(buffer_reference, std430) writeonly buffer Picture { float shades[]; };
layout(push_constant) uniform Constants { uvec2 view; Picture picture; vec2 window; };

void main() {
  uvec2 pixel = gl_GlobalInvocationID.xy;
  uint side = gl_NumWorkGroups.x * 8;
  bc_use(view);
  picture.shades[pixel.y * side + pixel.x] = maximum_at((vec2(pixel) + 0.5) / side - 0.5, vec2(0), side, window);
}
