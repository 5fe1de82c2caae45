// What a renderer's shaders see of a view, in OpenGL or Vulkan. docs/rendering.md is the guide.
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

#define BC_TABLE_MEMBERS bc_Settings settings; uvec2 pool; uvec2 record; bc_Level levels[bc_most_levels]; float preview[274628]; bc_Page pages[];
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
#define bc_record bc_Record(bc_table.record)

/// Call it first, with what `VulkanView::begin_frame` returned. Call it again to look into another view.
void bc_use(uvec2 view) { bc_address = view; }

// The number of a `VoxelType`. Define it as a constant, or a specialization constant, for samples that are much quicker.
#ifndef BC_VOXEL_TYPE
#define BC_VOXEL_TYPE bc_view.voxel_type
#endif
#else
layout(std430, binding = BC_BINDING) restrict readonly buffer bc_Table { BC_TABLE_MEMBERS } bc_table;
layout(std430, binding = BC_BINDING + 1) restrict coherent buffer bc_Record { BC_RECORD_MEMBERS } bc_record;
#if BC_FILTERED
layout(binding = BC_TEXTURE_UNIT) uniform sampler3D bc_atlas;
#else
layout(binding = BC_TEXTURE_UNIT) uniform usampler3D bc_atlas;
#endif
#endif

/// It has `shape`, `spacing`, `level_count` and the rest of `bc_Settings`.
#define bc_view bc_table.settings

float bc_infinity() { return uintBitsToFloat(0x7f800000u); }
uvec2 bc_pair(uint x, uint y) { return uvec2(x, y); }
vec3 bc_xyz(float x, float y, float z) { return vec3(x, y, z); }
vec3 bc_all(float value) { return vec3(value); }
#define bc_min min
#define bc_max max

bc_Level bc_level_at(int level) { return bc_table.levels[level]; }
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
  uint carry;
  brick.slot.x = uaddCarry(bc_table.pool.x, brick.found.place << 8, carry);
  brick.slot.y = bc_table.pool.y + (brick.found.place >> 24) + carry;
#else
  brick.texel = bc_view.texel;
#endif
  return brick;
}

/// The t at which `origin + t * direction` leaves this space. An empty one may span many bricks.
float bc_exit(bc_Brick brick, vec3 origin, vec3 direction) {
  return bc_exit_of(brick.found.near, brick.found.far, origin, direction);
}

int bc_width() { return BC_VOXEL_TYPE < 8 ? 1 << BC_VOXEL_TYPE / 2 : BC_VOXEL_TYPE == 8 ? 4 : 8; }
bool bc_is_signed() { return BC_VOXEL_TYPE < 8 && BC_VOXEL_TYPE % 2 == 1; }



uvec2 bc_bits_in(bc_Brick brick, ivec3 cell, ivec3 further) {
#ifdef VULKAN
  int index = (cell.z * brick.side + cell.y) * brick.side + cell.x + ((further.z * brick.side + further.y) * brick.side + further.x);
  if (bc_width() == 1) return uvec2(uint(bc_Voxels1(brick.slot).at[index]), 0u);
  if (bc_width() == 2) return uvec2(uint(bc_Voxels2(brick.slot).at[index]), 0u);
  if (bc_width() == 4) return uvec2(bc_Voxels4(brick.slot).at[index], 0u);
  return bc_Voxels8(brick.slot).at[index];
#elif BC_FILTERED
  float value = texelFetch(bc_atlas, cell + further, 0).r;
  if (bc_width() == 4) return uvec2(floatBitsToUint(value), 0u);
  return uvec2(bitfieldExtract(uint(int(round(value * brick.found.gain + brick.found.base))), 0, 8 * bc_width()), 0u);
#else
  return texelFetch(bc_atlas, cell + further, 0).rg * uvec2(1u, bc_width() == 8);
#endif
}

/// It needs no 64-bit arithmetic of the GPU.
float bc_float_of(uvec2 bits) {
  if (BC_VOXEL_TYPE == 8) return uintBitsToFloat(bits.x);
  if (bc_width() <= 4) return bc_is_signed() ? float(bitfieldExtract(int(bits.x), 0, 8 * bc_width())) : float(bits.x);
  bool negative = BC_VOXEL_TYPE != 6 && bits.y >= 0x80000000u;
  float size;
  if (BC_VOXEL_TYPE == 9) {
    uint exponent = bits.y >> 20 & 0x7ffu;
    uint fraction = (bits.y & 0xfffffu) << 3 | bits.x >> 29;
    if (exponent == 0x7ffu && (fraction | bits.x) != 0u) return uintBitsToFloat(0x7fc00000u);
    size = exponent <= 896u ? 0.0 : exponent > 1150u ? bc_infinity() : uintBitsToFloat((exponent - 896u << 23 | fraction) + (bits.x >> 28 & 1u));
  } else {
    if (negative) bits = uvec2(0u - bits.x, ~bits.y + uint(bits.x == 0u));
    size = float(bits.y) * 4294967296.0 + float(bits.x);
  }
  return negative ? -size : size;
}

float bc_value_in(bc_Brick brick, bool is_preview, ivec3 cell, ivec3 further) {
  ivec3 at = cell + further;
  return is_preview ? bc_table.preview[(at.z * bc_preview_side + at.y) * bc_preview_side + at.x] : bc_float_of(bc_bits_in(brick, cell, further));
}

vec3 bc_locate(bc_Brick brick, vec3 position) { return position * brick.found.to_array + brick.found.shift; }
vec3 bc_clamp(bc_Brick brick, vec3 at) { return clamp(at, brick.found.first, brick.found.last); }

float bc_blend(bc_Brick brick, bool is_preview, vec3 at) {
#ifdef VULKAN
  ivec3 cell = min(ivec3(at), is_preview ? bc_preview_side - 2 : brick.side - 2);
#else
  ivec3 cell = is_preview ? min(ivec3(at), bc_preview_side - 2) : min(ivec3(at), ivec3(brick.found.first) / brick.side * brick.side + brick.side - 2);
#endif
  vec3 share = at - vec3(cell);
  vec4 near = vec4(bc_value_in(brick, is_preview, cell, ivec3(0, 0, 0)), bc_value_in(brick, is_preview, cell, ivec3(0, 1, 0)),
                   bc_value_in(brick, is_preview, cell, ivec3(0, 0, 1)), bc_value_in(brick, is_preview, cell, ivec3(0, 1, 1)));
  vec4 far = vec4(bc_value_in(brick, is_preview, cell, ivec3(1, 0, 0)), bc_value_in(brick, is_preview, cell, ivec3(1, 1, 0)),
                  bc_value_in(brick, is_preview, cell, ivec3(1, 0, 1)), bc_value_in(brick, is_preview, cell, ivec3(1, 1, 1)));
  vec4 rows = near + share.x * (far - near);
  vec2 planes = rows.xz + share.y * (rows.yw - rows.xz);
  return planes.x + share.z * (planes.y - planes.x);
}

#if !defined(VULKAN) && BC_FILTERED
float bc_gain(bc_Brick brick) { return brick.found.gain; }
float bc_base(bc_Brick brick) { return brick.found.base; }
#else
float bc_gain(bc_Brick brick) { return 1.0; }
float bc_base(bc_Brick brick) { return 0.0; }
#endif

/// Before the gain and the base.
float bc_filter(bc_Brick brick, bool is_preview, vec3 at) {
#if !defined(VULKAN) && BC_FILTERED
  if (!is_preview) return textureLod(bc_atlas, at * brick.texel + 0.5 * brick.texel, 0.0).r;
#endif
  return bc_blend(brick, is_preview, at);
}

/// Differences between samples half a voxel either side, which a ghost layer of 1 covers.
vec3 bc_slope(bc_Brick brick, bool is_preview, vec3 at) {
  vec3 middle = bc_clamp(brick, at);
  vec3 after = bc_clamp(brick, at + 0.5);
  vec3 before = bc_clamp(brick, at - 0.5);
  return vec3(bc_filter(brick, is_preview, vec3(after.x, middle.yz)) - bc_filter(brick, is_preview, vec3(before.x, middle.yz)),
              bc_filter(brick, is_preview, vec3(middle.x, after.y, middle.z)) - bc_filter(brick, is_preview, vec3(middle.x, before.y, middle.z)),
              bc_filter(brick, is_preview, vec3(middle.xy, after.z)) - bc_filter(brick, is_preview, vec3(middle.xy, before.z)));
}

// These require a brick that is not empty, and a position in its space. For a wider tap, find its own brick.

/// The nearest voxel's bits as they are stored, with the lower word first. Not for the preview.
uvec2 bc_voxel(bc_Brick brick, vec3 position) {
  return bc_bits_in(brick, ivec3(bc_clamp(brick, bc_locate(brick, position)) + 0.5), ivec3(0));
}

float bc_nearest(bc_Brick brick, vec3 position) {
  return bc_value_in(brick, brick.level == bc_preview, ivec3(bc_clamp(brick, bc_locate(brick, position)) + 0.5), ivec3(0));
}

float bc_trilinear(bc_Brick brick, vec3 position) {
  vec3 at = bc_clamp(brick, bc_locate(brick, position));
  if (brick.level == bc_preview) return bc_filter(brick, true, at);
  return bc_filter(brick, false, at) * bc_gain(brick) + bc_base(brick);
}

/// For each voxel of level 0.
vec3 bc_gradient(bc_Brick brick, vec3 position) {
  vec3 at = bc_locate(brick, position);
  if (brick.level == bc_preview) return bc_slope(brick, true, at) * brick.found.to_array;
  return bc_slope(brick, false, at) * (brick.found.to_array * bc_gain(brick));
}

/// One trilinear sample anywhere, or `otherwise` where the brick is empty.
float bc_sample(vec3 position, int level, float otherwise) {
  bc_Brick brick = bc_find(position, level);
  return brick.empty ? otherwise : bc_trilinear(brick, position);
}

#undef BC_FUNCTION
#undef BC_PURE
#undef BC_TABLE_MEMBERS
#undef BC_RECORD_MEMBERS
