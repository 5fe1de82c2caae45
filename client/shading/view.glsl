// What a renderer's shaders see of a view, in OpenGL or Vulkan. docs/graphics.md is the guide.
//
// Positions count voxels of level 0, at every level: voxel i spans i to i + 1, and its value stands at i + 0.5.
// Include it before any other code. For OpenGL, `OpenGlView::glsl` gives this text, ready to compile.
#ifdef VULKAN
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#endif

#include "layout.h"

#define BC_HEAD_MEMBERS bc_Settings settings; uvec2 pool; uvec2 record; bc_Level levels[bc_most_levels];
#define BC_TABLE_MEMBERS BC_HEAD_MEMBERS float preview[274628]; bc_Page pages[];
#define BC_RECORD_MEMBERS uint misses[2u * bc_miss_places]; uint used[];

#ifdef VULKAN
layout(buffer_reference, std430, buffer_reference_align = 16) restrict readonly buffer bc_Table { BC_TABLE_MEMBERS };
layout(buffer_reference, std430, buffer_reference_align = 4) restrict buffer bc_Record { BC_RECORD_MEMBERS };
layout(buffer_reference, std430, buffer_reference_align = 1) restrict readonly buffer bc_Voxels1 { uint8_t at[]; };
layout(buffer_reference, std430, buffer_reference_align = 2) restrict readonly buffer bc_Voxels2 { uint16_t at[]; };
layout(buffer_reference, std430, buffer_reference_align = 4) restrict readonly buffer bc_Voxels4 { uint at[]; };
layout(buffer_reference, std430, buffer_reference_align = 8) restrict readonly buffer bc_Voxels8 { uvec2 at[]; };

uvec2 bc_address;
#define bc_table bc_Table(bc_address)
#define bc_head bc_table
#define bc_record bc_Record(bc_table.record)

/// Call it first, with what `VulkanView::begin_frame` returned. Call it again to look into another view.
void bc_use(uvec2 view) { bc_address = view; }

// The number of a `VoxelType`. Define it as a constant, or a specialization constant, for samples that are much quicker.
#ifndef BC_VOXEL_TYPE
#define BC_VOXEL_TYPE bc_view.voxel_type
#endif
#else
layout(std140, binding = BC_BINDING) uniform bc_Head { BC_HEAD_MEMBERS } bc_head;
layout(std430, binding = BC_BINDING) restrict readonly buffer bc_Table { BC_TABLE_MEMBERS } bc_table;
layout(std430, binding = BC_BINDING + 1) restrict buffer bc_Record { BC_RECORD_MEMBERS } bc_record;
#if BC_FILTERED
layout(binding = BC_TEXTURE_UNIT) uniform sampler3D bc_atlas;
#else
layout(binding = BC_TEXTURE_UNIT) uniform usampler3D bc_atlas;
#endif
#endif

/// It has `shape`, `spacing`, `level_count` and the rest of `bc_Settings`.
#define bc_view bc_head.settings

float bc_infinity() { return uintBitsToFloat(0x7f800000u); }
uvec2 bc_pair(uint x, uint y) { return uvec2(x, y); }
vec3 bc_xyz(float x, float y, float z) { return vec3(x, y, z); }
vec3 bc_all(float value) { return vec3(value); }
#define bc_min min
#define bc_max max

bc_Level bc_level_at(int level) { return bc_head.levels[level]; }
bc_Page bc_page_at(uint place) { return bc_table.pages[place]; }

void bc_note_use(uint id) {
  uint bit = 1u << id % 32u;
  if ((bc_record.used[id / 32u] & bit) == 0u) atomicOr(bc_record.used[id / 32u], bit);
}

bool bc_claim(uint word, uint value) {
  uint there = bc_record.misses[word];
  if (there == 0u) there = atomicCompSwap(bc_record.misses[word], 0u, value);
  return there == 0u || there == value;
}

#define BC_FUNCTION
#define BC_PURE
#include "lookup.h"

/// The best that the view has for one brick's space. Find it once, and sample it until the ray leaves.
struct bc_Brick {
  /// There is nothing to sample: no value here is visible, or nothing has arrived yet.
  bool empty;
  /// The level that samples come from: the wanted one, a coarser one, or `bc_preview`.
  int level;
  /// No sample lies outside it.
  vec2 range;

  bc_Found found;
  int side;
  ivec3 last_cell;
#ifdef VULKAN
  uvec2 slot;
#else
  vec3 texel;
#endif
};

/// Falls back to the finest resident level, and then to the preview. Records the use and the misses.
bc_Brick bc_find(vec3 position, int level) {
  bc_Brick brick;
  brick.found = bc_look_up(position, level);
  brick.empty = brick.found.place == bc_no_voxels;
  brick.level = brick.found.level;
  brick.range = vec2(brick.found.lo, brick.found.hi);
  brick.side = bc_view.brick_size + 2 * bc_view.ghost;
#ifdef VULKAN
  // A sample of an empty brick is a mistake, but must not lose the device.
  uint place = brick.empty ? 0u : brick.found.place;
  uint carry;
  brick.slot.x = uaddCarry(bc_table.pool.x, place << 8, carry);
  brick.slot.y = bc_table.pool.y + (place >> 24) + carry;
  brick.last_cell = ivec3(brick.side - 2);
#else
  brick.texel = bc_view.texel;
  brick.last_cell = ivec3(brick.found.first) / brick.side * brick.side + brick.side - 2;
#endif
  return brick;
}

/// The t at which `origin + t * direction` leaves this space. An empty one may span many bricks.
float bc_exit(bc_Brick brick, vec3 origin, vec3 direction) {
  return bc_exit_of(brick.found.near, brick.found.far, origin, direction);
}

int bc_width() { return BC_VOXEL_TYPE < 8 ? 1 << BC_VOXEL_TYPE / 2 : BC_VOXEL_TYPE == 8 ? 4 : 8; }
bool bc_is_signed() { return BC_VOXEL_TYPE < 8 && BC_VOXEL_TYPE % 2 == 1; }

// No function below returns early: NVIDIA's OpenGL compiler makes a loop of each that does.

uvec2 bc_bits_in(bc_Brick brick, ivec3 cell, ivec3 further) {
  uvec2 bits = uvec2(0u);
#ifdef VULKAN
  int index = (cell.z * brick.side + cell.y) * brick.side + cell.x;
  index += (further.z * brick.side + further.y) * brick.side + further.x;
  if (bc_width() == 1) bits.x = uint(bc_Voxels1(brick.slot).at[index]);
  else if (bc_width() == 2) bits.x = uint(bc_Voxels2(brick.slot).at[index]);
  else if (bc_width() == 4) bits.x = bc_Voxels4(brick.slot).at[index];
  else bits = bc_Voxels8(brick.slot).at[index];
#elif BC_VOXEL_TYPE == 8
  bits.x = floatBitsToUint(texelFetch(bc_atlas, cell + further, 0).r);
#elif BC_FILTERED
  float value = texelFetch(bc_atlas, cell + further, 0).r * brick.found.gain + brick.found.base;
  bits.x = bitfieldExtract(uint(int(round(value))), 0, 8 * bc_width());
#else
  bits = texelFetch(bc_atlas, cell + further, 0).rg * uvec2(1u, bc_width() == 8);
#endif
  return bits;
}

/// It needs no 64-bit arithmetic of the GPU.
float bc_float_of_wide(uvec2 bits) {
  bool negative = BC_VOXEL_TYPE != 6 && bits.y >= 0x80000000u;
  float size;
  if (BC_VOXEL_TYPE == 9) {
    uint exponent = bits.y >> 20 & 0x7ffu;
    uint fraction = (bits.y & 0xfffffu) << 3 | bits.x >> 29;
    uint beyond = exponent == 0x7ffu && (fraction | bits.x) != 0u ? 0x7fc00000u : 0x7f800000u;
    uint within = (exponent - 896u << 23 | fraction) + (bits.x >> 28 & 1u);
    size = uintBitsToFloat(exponent <= 896u ? 0u : exponent > 1150u ? beyond : within);
  } else {
    if (negative) bits = uvec2(0u - bits.x, ~bits.y + uint(bits.x == 0u));
    size = float(bits.y) * 4294967296.0 + float(bits.x);
  }
  return negative ? -size : size;
}

float bc_value_in(bc_Brick brick, ivec3 cell, ivec3 further) {
  uvec2 bits = bc_bits_in(brick, cell, further);
  float value;
  if (BC_VOXEL_TYPE == 8) value = uintBitsToFloat(bits.x);
  else if (bc_width() == 8) value = bc_float_of_wide(bits);
  else if (bc_is_signed()) value = float(bitfieldExtract(int(bits.x), 0, 8 * bc_width()));
  else value = float(bits.x);
  return value;
}

vec3 bc_locate(bc_Brick brick, vec3 position) { return position * brick.found.to_array + brick.found.shift; }
vec3 bc_clamp(bc_Brick brick, vec3 at) { return clamp(at, brick.found.first, brick.found.last); }
float bc_preview_at(ivec3 at) { return bc_table.preview[(at.z * bc_preview_side + at.y) * bc_preview_side + at.x]; }

// NVIDIA's OpenGL compiler would unroll loops of a fixed length, and all samples would then be slower.
#ifdef VULKAN
int bc_rolled(int turns) { return turns; }
#else
int bc_rolled(int turns) { return turns * bc_view.has_preview; }
#endif

float bc_blend_preview(vec3 at) {
  float sum = 0.0;
  for (int corner = 0; corner < bc_rolled(8); ++corner) {
    ivec3 cell = ivec3(at) + (ivec3(corner) >> ivec3(0, 1, 2) & 1);
    vec3 weight = 1.0 - abs(at - vec3(cell));
    sum += weight.x * weight.y * weight.z * bc_preview_at(cell);
  }
  return sum;
}

// A value is what `bc_blend` gives, times the gain, plus the base.
#if !defined(VULKAN) && BC_FILTERED
float bc_gain(bc_Brick brick) { return brick.found.gain; }
float bc_base(bc_Brick brick) { return brick.found.base; }
float bc_blend(bc_Brick brick, vec3 at) { return textureLod(bc_atlas, (at + 0.5) * brick.texel, 0.0).r; }
#else
float bc_gain(bc_Brick brick) { return 1.0; }
float bc_base(bc_Brick brick) { return 0.0; }

float bc_blend(bc_Brick brick, vec3 at) {
  ivec3 cell = min(ivec3(at), brick.last_cell);
  vec3 share = at - vec3(cell);
  vec4 near = vec4(bc_value_in(brick, cell, ivec3(0, 0, 0)), bc_value_in(brick, cell, ivec3(0, 1, 0)),
                   bc_value_in(brick, cell, ivec3(0, 0, 1)), bc_value_in(brick, cell, ivec3(0, 1, 1)));
  vec4 far = vec4(bc_value_in(brick, cell, ivec3(1, 0, 0)), bc_value_in(brick, cell, ivec3(1, 1, 0)),
                  bc_value_in(brick, cell, ivec3(1, 0, 1)), bc_value_in(brick, cell, ivec3(1, 1, 1)));
  vec4 rows = near + share.x * (far - near);
  vec2 planes = rows.xz + share.y * (rows.yw - rows.xz);
  return planes.x + share.z * (planes.y - planes.x);
}
#endif

// These require a brick that is not empty, and a position in its space. For a wider tap, find its own brick.

/// The nearest voxel's bits as they are stored, with the lower word first. Not for the preview.
uvec2 bc_voxel(bc_Brick brick, vec3 position) {
  return bc_bits_in(brick, ivec3(bc_clamp(brick, bc_locate(brick, position)) + 0.5), ivec3(0));
}

float bc_nearest(bc_Brick brick, vec3 position) {
  ivec3 cell = ivec3(bc_clamp(brick, bc_locate(brick, position)) + 0.5);
  float value;
  if (brick.level == bc_preview) value = bc_preview_at(cell);
  else value = bc_value_in(brick, cell, ivec3(0));
  return value;
}

float bc_trilinear(bc_Brick brick, vec3 position) {
  vec3 at = bc_clamp(brick, bc_locate(brick, position));
  float value;
  if (brick.level == bc_preview) value = bc_blend_preview(at);
  else value = bc_blend(brick, at) * bc_gain(brick) + bc_base(brick);
  return value;
}

/// For each voxel of level 0: the differences between samples half a voxel either side.
vec3 bc_gradient(bc_Brick brick, vec3 position) {
  vec3 at = bc_locate(brick, position);
  vec3 middle = bc_clamp(brick, at);
  vec3 after = bc_clamp(brick, at + 0.5);
  vec3 before = bc_clamp(brick, at - 0.5);
  vec3 slope = vec3(0.0);
  if (brick.level == bc_preview) {
    for (int tap = 0; tap < bc_rolled(6); ++tap) {
      vec3 axis = vec3(equal(ivec3(tap / 2), ivec3(0, 1, 2)));
      slope += axis * (tap % 2 == 0 ? 1.0 : -1.0) * bc_blend_preview(mix(middle, tap % 2 == 0 ? after : before, axis));
    }
  } else {
    slope = bc_gain(brick) * vec3(
        bc_blend(brick, vec3(after.x, middle.yz)) - bc_blend(brick, vec3(before.x, middle.yz)),
        bc_blend(brick, vec3(middle.x, after.y, middle.z)) - bc_blend(brick, vec3(middle.x, before.y, middle.z)),
        bc_blend(brick, vec3(middle.xy, after.z)) - bc_blend(brick, vec3(middle.xy, before.z)));
  }
  return slope * brick.found.to_array;
}

/// One trilinear sample anywhere, or `otherwise` where the brick is empty.
float bc_sample(vec3 position, int level, float otherwise) {
  bc_Brick brick = bc_find(position, level);
  return brick.empty ? otherwise : bc_trilinear(brick, position);
}

#undef BC_FUNCTION
#undef BC_PURE
#undef BC_HEAD_MEMBERS
#undef BC_TABLE_MEMBERS
#undef BC_RECORD_MEMBERS
