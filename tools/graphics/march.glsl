// The compositing and the maximum of tools/render/march.h, as a compute shader. It follows view.glsl or plain.glsl.
layout(local_size_x = 8, local_size_y = 16) in;

const int kMaterials = 128;
const float kOpaque = 1.0 / 1024.0;

// As `ShaderScene`.
layout(std140, binding = 0) uniform Scene {
  vec3 eye; int width;
  vec3 forward; int height;
  vec3 right; float pixel_angle;
  vec3 down; float step_voxels;
  vec3 background; int fixed_level;
  float window_lo; float window_scale; float clear_below; int maximum;
  int lit; int nearest; uvec2 view;
  vec4 materials[kMaterials];
} scene;

#ifdef VULKAN
layout(std430, binding = 1) restrict writeonly buffer Pixels { uint pixels[]; };
void put(ivec2 pixel, uint colour) { pixels[pixel.y * scene.width + pixel.x] = colour; }
#else
layout(r32ui, binding = 1) restrict writeonly uniform uimage2D pixels;
void put(ivec2 pixel, uint colour) { imageStore(pixels, pixel, uvec4(colour)); }
#endif

shared vec4 materials[kMaterials];

float in_window(float value) { return clamp((value - scene.window_lo) * scene.window_scale, 0.0, 1.0); }
int first_from(float t, float stride) { return int(ceil(min(t / stride, 2e9) - 0.5)); }

vec3 trace(vec3 heading) {
  vec3 to_voxels = 1.0 / bc_view.spacing;
  vec3 origin = scene.eye * to_voxels;
  vec3 direction = heading * to_voxels;
  vec3 one = -origin / direction;
  vec3 other = (bc_view.shape - origin) / direction;
  vec3 near = min(one, other);
  vec3 far = max(one, other);
  float from = max(max(near.x, near.y), max(near.z, 0.0));
  float leave = min(min(far.x, far.y), far.z);
  bool meets = from < leave;

  vec3 lamp = heading * 0.8 + (scene.right * 0.36 + scene.down * 0.48) / scene.pixel_angle;
  vec3 colour = vec3(0.0);
  float clear = 1.0;
  float best = scene.window_lo;
  int level = bc_level_for(scene.fixed_level < 0 ? from * scene.pixel_angle : bc_level_at(scene.fixed_level).voxel_size);
  for (; from < leave && clear > kOpaque; ++level) {
    float to = scene.fixed_level < 0 ? min(bc_footprint_of(level + 1) / scene.pixel_angle, leave) : leave;
    float stride = scene.step_voxels * bc_level_at(level).voxel_size;
    float steep = 0.004 / stride;
    int end = first_from(to, stride);
    for (int k = first_from(from, stride); k < end && clear > kOpaque;) {
      bc_Brick brick = bc_find(origin + direction * ((float(k) + 0.5) * stride), level);
      int brick_end = max(first_from(min(bc_exit(brick, origin, direction), to), stride), k + 1);
      if (brick.empty) k = brick_end;
      int turns = brick_end - k;
#ifdef GL_KHR_shader_subgroup_arithmetic
      // As `steps_in_time` of march.h. All rays take as many turns: in NVIDIA's OpenGL, those that leave an inner
      // loop apart never run together again.
      turns = min(subgroupMin(brick_end < end ? turns : 1 << 29) + 4, subgroupMax(turns));
#endif
      for (; turns > 0; --turns) {
        if (k < brick_end && clear > kOpaque) {
          vec3 position = origin + direction * ((float(k++) + 0.5) * stride);
          float value;
          if (scene.nearest != 0) value = bc_nearest(brick, position); else value = bc_trilinear(brick, position);
          if (scene.maximum != 0) best = max(best, value);
          if (scene.maximum == 0 && value >= scene.clear_below) {
            float place = in_window(value) * float(kMaterials - 1);
            int index = int(min(place, float(kMaterials - 2)));
            vec4 material = mix(materials[index], materials[index + 1], place - float(index));
            if (material.a > 0.0) {
              float absorbed = clear * (1.0 - exp(-material.a * stride));
              float light = 1.0;
              if (scene.lit != 0) {
                vec3 slope = bc_gradient(brick, position) * to_voxels * scene.window_scale;
                light = min(0.25 + 0.75 * (abs(dot(slope, lamp)) + steep) / (length(slope) + steep), 1.0);
              }
              colour += material.rgb * (absorbed * light);
              clear -= absorbed;
            }
          }
        }
      }
    }
    from = max(from, to);
  }
  return scene.maximum != 0 && meets ? vec3(in_window(best)) : colour + scene.background * clear;
}

void main() {
  materials[gl_LocalInvocationIndex] = scene.materials[gl_LocalInvocationIndex];
  barrier();
  ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
#ifdef VULKAN
  bc_use(scene.view);
#endif
  vec2 place = vec2(2 * pixel + 1 - ivec2(scene.width, scene.height)) / 2.0;
  vec3 heading = normalize(scene.forward + scene.right * place.x + scene.down * place.y);
  if (pixel.x < scene.width && pixel.y < scene.height) put(pixel, packUnorm4x8(vec4(trace(heading), 1.0)));
}
