// A uint16 volume that is one whole texture, behind the names of view.glsl: the benchmark's baseline.
layout(binding = 0) uniform sampler3D voxels;
layout(location = 0) uniform vec3 texel;

struct Settings { vec3 shape; vec3 spacing; };
struct Level { float voxel_size; };
struct bc_Brick { bool empty; };

#define bc_view Settings(vec3(textureSize(voxels, 0)), vec3(1.0))
Level bc_level_at(int level) { return Level(1.0); }
int bc_level_for(float footprint) { return 0; }
float bc_footprint_of(int level) { return 1e30; }
bc_Brick bc_find(vec3 position, int level) { return bc_Brick(false); }
float bc_exit(bc_Brick brick, vec3 origin, vec3 direction) { return 1e30; }
float bc_trilinear(bc_Brick brick, vec3 position) { return 65535.0 * textureLod(voxels, position * texel, 0.0).r; }
float bc_nearest(bc_Brick brick, vec3 position) { return bc_trilinear(brick, floor(position) + 0.5); }

float across(bc_Brick brick, vec3 position, vec3 apart) {
  return bc_trilinear(brick, position + apart) - bc_trilinear(brick, position - apart);
}

vec3 bc_gradient(bc_Brick brick, vec3 position) {
  return vec3(across(brick, position, vec3(0.5, 0, 0)), across(brick, position, vec3(0, 0.5, 0)), across(brick, position, vec3(0, 0, 0.5)));
}
