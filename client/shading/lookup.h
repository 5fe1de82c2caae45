// The look-up in a view's page table. This is C++, CUDA and GLSL at once.
//
// device_view.h and view.glsl include it. Each first supplies `bc_view`, which is the settings, and the
// functions that touch memory or make vectors.
// NOLINTBEGIN(readability-identifier-naming,modernize-use-auto,readability-math-missing-parentheses)

/// Each axis has 18 bits. Neither word is zero, so that 32-bit atomics can note a miss.
BC_PURE uvec2 bc_key(int level, vec3 brick) {
  uint y = uint(brick.y);
  return bc_pair(0x80000000u | (y & 0x1fffu) << 18 | uint(brick.x),
                 uint(level + 1) << 23 | uint(brick.z) << 5 | y >> 13);
}

BC_PURE vec3 bc_brick_of(uvec2 key) {
  return bc_xyz(float(key.x & 0x3ffffu), float((key.y & 31u) << 13 | (key.x >> 18 & 0x1fffu)),
                float(key.y >> 5 & 0x3ffffu));
}

BC_PURE uint bc_hash(uvec2 key) {
  uint mixed = key.x * 0x9e3779b1u ^ key.y * 0x85ebca6bu;
  return (mixed ^ mixed >> 15) * 0x2c1b3c6du >> 12;
}

/// The footprint from which `bc_level_for` gives this level, or a coarser one. Infinite past the last.
BC_FUNCTION float bc_footprint_of(int level) {
  return level == 0                    ? 0.0f
         : level < bc_view.level_count ? bc_level_at(level).voxel_size / bc_view.coarsening
                                       : bc_infinity();
}

/// The coarsest level whose voxels are no larger than a pixel of this width, in world units. It is coarser
/// still while the view wants more than it has room for.
BC_FUNCTION int bc_level_for(float footprint) {
  int level = 0;
  // With no early exit: Mesa 22's llvmpipe would take the result for the same in all threads.
  for (int next = 1; next < bc_view.level_count; ++next)
    level = level + 1 == next && bc_footprint_of(next) <= footprint ? next : level;
  return level;
}

BC_PURE float bc_exit_along(float from, float direction, float near, float far) {
  return direction == 0.0f ? bc_infinity() : ((direction > 0.0f ? far : near) - from) * (1.0f / direction);
}

/// The t at which `origin + t * direction` leaves the box.
BC_PURE float bc_exit_of(vec3 near, vec3 far, vec3 origin, vec3 direction) {
  return bc_min(bc_min(bc_exit_along(origin.x, direction.x, near.x, far.x),
                       bc_exit_along(origin.y, direction.y, near.y, far.y)),
                bc_exit_along(origin.z, direction.z, near.z, far.z));
}

/// A division takes a GPU long, and a product may be off by one.
BC_FUNCTION float bc_brick_along(float at, float voxels) {
  float size = float(bc_view.brick_size);
  float voxel = bc_min(bc_max(at, 0.0f), voxels - 1.0f);
  float brick = float(int(voxel * bc_view.per_brick));
  return brick * size > voxel ? brick - 1.0f : brick * size + size <= voxel ? brick + 1.0f : brick;
}

BC_FUNCTION vec3 bc_brick_at(vec3 position, int number) {
  bc_Level level = bc_level_at(number);
  vec3 at = (position - level.offset) * level.per_scale;
  return bc_xyz(bc_brick_along(at.x, level.shape.x), bc_brick_along(at.y, level.shape.y),
                bc_brick_along(at.z, level.shape.z));
}

// The corners of a brick's space. The outermost bricks reach out for ever, as positions are clamped.

BC_FUNCTION vec3 bc_near_corner(vec3 brick, int number) {
  bc_Level level = bc_level_at(number);
  vec3 at = brick * float(bc_view.brick_size) * level.scale + level.offset;
  float beyond = -bc_infinity();
  return bc_xyz(brick.x > 0.0f ? at.x : beyond, brick.y > 0.0f ? at.y : beyond,
                brick.z > 0.0f ? at.z : beyond);
}

BC_FUNCTION vec3 bc_far_corner(vec3 brick, int number) {
  bc_Level level = bc_level_at(number);
  vec3 end = (brick + bc_all(1.0f)) * float(bc_view.brick_size);
  vec3 at = end * level.scale + level.offset;
  float beyond = bc_infinity();
  return bc_xyz(end.x < level.shape.x ? at.x : beyond, end.y < level.shape.y ? at.y : beyond,
                end.z < level.shape.z ? at.z : beyond);
}

/// Where its page is in the table, or else a place that has none.
BC_FUNCTION uint bc_entry_of(uvec2 key) {
  uint entry = bc_hash(key) & bc_view.page_mask;
  for (uvec2 there = bc_page_at(entry).key; there.y != 0u && (there.x != key.x || there.y != key.y);
       there = bc_page_at(entry).key)
    entry = (entry + 1u) & bc_view.page_mask;
  return entry;
}

BC_FUNCTION bool bc_is_invisible(bc_Page page) {
  return page.key.y != 0u && bc_view.skipping != 0 &&
         !(bc_max(page.lo, bc_view.visible_lo) <= bc_min(page.hi, bc_view.visible_hi));
}

/// A miss that finds no place is met again in a later frame.
BC_FUNCTION void bc_note_miss(uvec2 key) {
  bool noted = false;
  for (uint probe = 0u; probe < 8u && !noted; ++probe) {
    uint place = (bc_hash(key) + probe) % bc_miss_places;
    noted = bc_claim(2u * place + 1u, key.y) && bc_claim(2u * place, key.x);
  }
}

BC_PURE bool bc_lies_in(vec3 position, vec3 near, vec3 far) {
  return near.x <= position.x && position.x < far.x && near.y <= position.y && position.y < far.y &&
         near.z <= position.z && position.z < far.z;
}

/// Climbs the octree from an invisible page, as far as its ancestors are invisible too. Their ranges cover
/// level 0 with its ghost layers, but not the wider ones of the levels between, so those keep a voxel away
/// from their faces.
BC_FUNCTION bc_Space bc_widest_empty(vec3 position, int level, bc_Space space) {
  vec3 margin = level == 0 ? bc_all(0.0f) : bc_level_at(level).scale;
  for (int at = space.level == level ? level + 1 : space.level;
       at < bc_view.level_count && bc_view.ranges_cover_level_0 != 0; ++at) {
    vec3 brick = bc_brick_at(position, at);
    uint entry = bc_entry_of(bc_key(at, brick));
    if (!bc_is_invisible(bc_page_at(entry))) break;
    vec3 near = bc_near_corner(brick, at) + margin;
    vec3 far = bc_far_corner(brick, at) - margin;
    if (!bc_lies_in(position, near, far)) break;
    space.level = level;
    space.entry = entry;
    space.near = near;
    space.far = far;
  }
  return space;
}

/// Of the finest page that has the position, from this level up. Its level is the count of levels if there is
/// none.
BC_FUNCTION bc_Space bc_space_at(vec3 position, int level) {
  bc_Space space;
  space.entry = 0u;
  space.near = bc_all(-bc_infinity());
  space.far = bc_all(bc_infinity());
  bool invisible = false;
  for (space.level = level; space.level < bc_view.level_count; ++space.level) {
    vec3 brick = bc_brick_at(position, space.level);
    space.near = bc_max(space.near, bc_near_corner(brick, space.level));
    space.far = bc_min(space.far, bc_far_corner(brick, space.level));
    space.entry = bc_entry_of(bc_key(space.level, brick));
    bc_Page page = bc_page_at(space.entry);
    invisible = bc_is_invisible(page);
    // A page may have been skipped under an earlier range.
    if (invisible || (page.key.y != 0u && page.place != bc_no_voxels)) break;
  }
  if (invisible) space = bc_widest_empty(position, level, space);
  return space;
}

/// Falls back to the finest resident level, and then to the preview. Records the use and the misses. The
/// loops come first, and keep little in hand: a GPU runs fewer rays at once if each needs more registers.
BC_FUNCTION bc_Found bc_look_up(vec3 position, int level) {
  level = level < 0 ? 0 : level < bc_view.level_count ? level : bc_view.level_count - 1;
  bc_Space space = bc_space_at(position, level);
  for (int missed = level; missed < space.level; ++missed) {
    uvec2 key = bc_key(missed, bc_brick_at(position, missed));
    bc_note_miss(bc_pair(key.x, missed > level ? key.y | bc_fallback_bit : key.y));
  }
  bc_Found found;
  found.near = space.near;
  found.far = space.far;
  if (space.level == bc_view.level_count) {
    found.level = bc_preview;
    found.place = bc_view.has_preview != 0 ? 0u : bc_no_voxels;
    found.lo = -bc_infinity();
    found.hi = bc_infinity();
    found.gain = 1.0f;
    found.base = 0.0f;
    found.to_array = bc_view.preview_scale;
    found.shift = bc_all(-0.5f);
    found.first = bc_all(0.0f);
    found.last = bc_view.preview_last;
  } else {
    bc_Page page = bc_page_at(space.entry);
    bc_note_use(page.id);
    found.level = space.level;
    found.place = bc_is_invisible(page) ? bc_no_voxels : page.place;
    found.lo = page.lo;
    found.hi = page.hi;
    found.gain = page.gain;
    found.base = page.base;
    bc_Level own = bc_level_at(space.level);
    float edge = float(bc_view.brick_size + 2 * bc_view.ghost);
    uint cell = bc_view.in_atlas != 0 ? page.place : 0u;
    vec3 corner = bc_xyz(float(cell & 1023u), float(cell >> 10 & 1023u), float(cell >> 20)) * edge;
    vec3 origin = corner + bc_all(float(bc_view.ghost)) - bc_brick_of(page.key) * float(bc_view.brick_size);
    found.to_array = own.per_scale;
    found.shift = origin - bc_all(0.5f) - own.offset * own.per_scale;
    found.first = bc_max(origin, corner);
    found.last = bc_min(origin + own.shape, corner + bc_all(edge)) - bc_all(1.0f);
  }
  return found;
}

// NOLINTEND(readability-identifier-naming,modernize-use-auto,readability-math-missing-parentheses)
