// A view's tables. This is C++ and GLSL at once, and the members lie alike in both (std430).
// device_view.h and view.glsl include it.
// NOLINTBEGIN(readability-identifier-naming,cppcoreguidelines-pro-type-member-init)

const int bc_preview = -1;
const int bc_most_levels = 62;
const int bc_preview_side = 65;
const uint bc_miss_places = 16384u;
const uint bc_no_voxels = 0xffffffffu;

/// In the upper word of a miss that is above the wanted level.
const uint bc_fallback_bit = 0x80000000u;

struct bc_Settings {
  vec3 shape;  ///< Of level 0.
  int level_count;
  vec3 spacing;  ///< World units in a voxel of level 0; 1 if the file does not say.
  float coarsening;
  vec3 preview_scale;  ///< Its cells in a voxel of level 0.
  uint page_mask;
  vec3 preview_last;
  int has_preview;
  vec3 texel;  ///< One over the atlas's shape.
  int in_atlas;
  float visible_lo;
  float visible_hi;
  int skipping;
  int ranges_cover_level_0;  ///< Not in a pyramid that the file stores.
  int brick_size;
  int ghost;
  int voxel_type;
  float per_brick;  ///< One over its size.
};

struct bc_Level {
  vec3 scale;
  float voxel_size;  ///< In world units.
  vec3 offset;
  float unused_1;
  vec3 shape;
  float unused_2;
  vec3 per_scale;
  float unused_3;
};

/// An entry of an open hash table, which is at most half full.
struct bc_Page {
  uvec2 key;  ///< Zeros where there is no page.
  /// The slot's offset over 256 or, in an atlas, 10 bits for each of the cell's x, y and z. `bc_no_voxels`
  /// for a brick that has no visible value.
  uint place;
  uint id;  ///< Its bit in the record of use.
  float lo;
  float hi;
  /// In a filtered atlas, a value is the texel times the first, plus the second.
  float gain;
  float base;
};

/// A box around a position, and the page that speaks for it.
struct bc_Space {
  int level;
  uint entry;
  vec3 near;
  vec3 far;
};

/// The best that a view has for one piece of space.
struct bc_Found {
  int level;
  uint place;  ///< `bc_no_voxels` if there is nothing to sample.
  float lo;    ///< The range of its values.
  float hi;
  float gain;
  float base;
  vec3 near;  ///< The corners of the space.
  vec3 far;
  /// A position times `to_array`, plus `shift`, counts voxel centres of the slot, the atlas or the preview.
  /// Samples are clamped to `first` and `last` there.
  vec3 to_array;
  vec3 shift;
  vec3 first;
  vec3 last;
};

// NOLINTEND(readability-identifier-naming,cppcoreguidelines-pro-type-member-init)
