// The ray marcher, for GPU and CPU alike. `Field` is a `DeviceView`, or anything with its interface.
#pragma once

#include <type_traits>
#include <utility>

#include "tools/render/scene.h"

namespace brickcache {

BRICKCACHE_INLINE float dot(Float3 a, Float3 b) {
  return a.x * b.x + a.y * b.y + a.z * b.z;
}

/// How many of its `steps` in a brick a ray takes now. The rays of a warp look up their next bricks together,
/// so one that has reached a face waits for the others, but only for a few steps.
BRICKCACHE_INLINE int steps_in_time(int steps, [[maybe_unused]] bool to_a_face) {
#if __CUDA_ARCH__ >= 800
  constexpr int kPatience = 4;
  return min(steps, __reduce_min_sync(__activemask(), to_a_face ? steps : 1 << 30) + kPatience);
#else
  return steps;
#endif
}

template <class Voxel, class Field, Where kWhere = Where::in_slots>
class Ray {
 public:
  /// `materials` is the scene's table, wherever it is quickest to read.
  BRICKCACHE_INLINE Ray(const Field& field, const Scene& scene, const Material* materials, int column,
                        int row)
      : field_(field), scene_(scene), materials_(materials) {
    const Float3 through = scene.forward +
                           scene.right * (static_cast<float>(2 * column + 1 - scene.width) / 2) +
                           scene.down * (static_cast<float>(2 * row + 1 - scene.height) / 2);
    const float length = sqrtf(dot(through, through));
    heading_ = through * (1 / length);
    slice_t_ = scene.slice_distance * length;
    to_voxels_ = {1 / field.spacing.x, 1 / field.spacing.y, 1 / field.spacing.z};
    origin_ = scene.eye * to_voxels_;
    direction_ = heading_ * to_voxels_;
    clip(origin_.x, direction_.x, field.shape.x);
    clip(origin_.y, direction_.y, field.shape.y);
    clip(origin_.z, direction_.z, field.shape.z);
  }

  /// Red in the lowest byte.
  BRICKCACHE_INLINE std::uint32_t trace(RenderMode mode) {
    Float3 colour = scene_.background;
    if (enter_ < leave_) {
      if (mode == RenderMode::composite) colour = composite();
      if (mode == RenderMode::maximum) colour = maximum();
      if (mode == RenderMode::isosurface) colour = isosurface();
      if (mode == RenderMode::slice) colour = slice();
    }
    const auto byte = [](float value) {
      return static_cast<std::uint32_t>(rintf(255 * clamped(value, 0, 1)));
    };
    return byte(colour.x) | byte(colour.y) << 8 | byte(colour.z) << 16 | 0xff000000;
  }

  unsigned samples = 0;
  unsigned samples_at_wanted_level = 0;

 private:
  using Brick = decltype(std::declval<const Field&>().template find<Voxel, kWhere>(Float3(), 0));

  BRICKCACHE_INLINE void clip(float from, float step, float length) {
    if (step == 0) {
      if (from < 0 || from >= length) leave_ = 0;
      return;
    }
    enter_ = greatest(enter_, ((step > 0 ? 0 : length) - from) / step);
    leave_ = least(leave_, ((step > 0 ? length : 0) - from) / step);
  }

  BRICKCACHE_INLINE Float3 at(float t) const { return origin_ + direction_ * t; }

  BRICKCACHE_INLINE int level_at(float t) const {
    return field_.level_for(scene_.fixed_level < 0 ? t * scene_.pixel_angle
                                                   : field_.levels[scene_.fixed_level].voxel_size);
  }

  BRICKCACHE_INLINE float value_in(const Brick& brick, Float3 position) const {
    if constexpr (std::is_integral_v<Voxel> && sizeof(Voxel) >= 4) {
      // A float would round large labels to the same one.
      if (scene_.label_colours && brick.level() >= 0) {
        const Voxel label = brick.voxel(position);
        return label > 0 ? static_cast<float>(label % (kMaterials - 1) + (kMaterials - 1)) : 0;
      }
    }
    // Interpolation would smear a marker into its neighbours.
    const auto may_hold = [&](float value) { return brick.range().lo <= value && value <= brick.range().hi; };
    if (may_hold(scene_.missing) || may_hold(scene_.other_missing)) {
      const float value = brick.nearest(position);
      return value == scene_.missing || value == scene_.other_missing ? NAN : scene_.sign * value;
    }
    return scene_.sign * (scene_.nearest ? brick.nearest(position) : brick.trilinear(position));
  }

  BRICKCACHE_INLINE float in_window(float value) const {
    return clamped((value - scene_.window_lo) * scene_.window_scale, 0, 1);
  }

  BRICKCACHE_INLINE Float3 grey(float value) const {
    const float shade = in_window(value);
    return {shade, shade, shade};
  }

  /// Calls `visit(brick, t, step, level)` for each sample until it returns false, and steps over the bricks
  /// that are empty or that `pass` returns true for. Samples lie where they would without any bricks.
  template <class Pass, class Visit>
  BRICKCACHE_INLINE void walk(Pass pass, Visit visit) {
    float from = enter_;
    for (int level = level_at(from); from < leave_; ++level) {
      const float to = scene_.fixed_level < 0
                           ? least(field_.footprint_of(level + 1) / scene_.pixel_angle, leave_)
                           : leave_;
      const float step = scene_.step_voxels * field_.levels[level].voxel_size;
      const auto first_from = [&](float t) { return static_cast<int>(ceilf(least(t / step, 2e9F) - 0.5F)); };
      const int end = first_from(to);
      const auto t_of = [&](int k) { return (static_cast<float>(k) + 0.5F) * step; };

      for (int k = first_from(from); k < end;) {
        const Brick brick = field_.template find<Voxel, kWhere>(at(t_of(k)), level);
        const int beyond = first_from(least(brick.exit(origin_, direction_), to));
        const int brick_end = beyond > k ? beyond : k + 1;
        if (!brick.empty() && !pass(brick)) {
          const int first = k;
          const int stop = k + steps_in_time(brick_end - k, brick_end < end);
          bool more = true;
          while (more && k < stop) more = visit(brick, t_of(k++), step, level);
          samples += k - first;
          samples_at_wanted_level += brick.level() == level ? k - first : 0;
          if (!more) return;
        } else {
          k = brick_end;
        }
      }
      from = greatest(from, to);
    }
  }

  /// Light from over the viewer's left shoulder, on both sides of a surface. Where the gradient is much
  /// flatter than `steep`, in windows for each world unit, there is no surface to light.
  BRICKCACHE_INLINE float lighting(Float3 gradient, float steep) const {
    const Float3 slope = gradient * to_voxels_ * scene_.window_scale;
    const Float3 light =
        heading_ * 0.8F + (scene_.right * 0.36F + scene_.down * 0.48F) * (1 / scene_.pixel_angle);
    const float length = sqrtf(dot(slope, slope));
    // 1 where the gradient is not a number.
    return least(0.25F + 0.75F * (fabsf(dot(slope, light)) + steep) / (length + steep), 1);
  }

  BRICKCACHE_INLINE Material material_of(float value) const {
    if (scene_.label_colours)
      return materials_[value > 0 ? 1 + static_cast<int>(fmodf(least(value, 1e30F), kMaterials - 1)) : 0];
    const float place = in_window(value) * (kMaterials - 1);
    const int index = static_cast<int>(least(place, kMaterials - 2));
    const float share = place - static_cast<float>(index);
    const Material& below = materials_[index];
    const Material& above = materials_[index + 1];
    return {below.colour + (above.colour - below.colour) * share,
            below.extinction + share * (above.extinction - below.extinction)};
  }

  BRICKCACHE_INLINE Float3 composite() {
    Float3 colour;
    float clear = 1;
    walk([](const Brick& /*brick*/) { return false; },
         [&](const Brick& brick, float t, float step, int /*level*/) {
           const Float3 position = at(t);
           const float value = value_in(brick, position);
           if (!(value >= scene_.clear_below)) return true;
           const Material material = material_of(value);
           if (material.extinction <= 0) return true;
           const float absorbed = clear * (1 - expf(-material.extinction * step));
           const float light = scene_.lit ? lighting(brick.gradient(position), 0.004F / step) : 1;
           colour = colour + material.colour * (absorbed * light);
           clear -= absorbed;
           return clear > 1.0F / 1024;
         });
    return colour + scene_.background * clear;
  }

  BRICKCACHE_INLINE Float3 maximum() {
    float best = -INFINITY;
    walk(
        [&](const Brick& brick) {
          return scene_.skipping && (scene_.sign < 0 ? -brick.range().lo : brick.range().hi) <= best;
        },
        [&](const Brick& brick, float t, float /*step*/, int /*level*/) {
          best = greatest(value_in(brick, at(t)), best);
          return true;
        });
    return grey(best);
  }

  BRICKCACHE_INLINE Float3 isosurface() {
    Brick hit;
    float inside = -1;
    float outside = 0;
    int hit_level = 0;
    walk([](const Brick& /*brick*/) { return false; },
         [&](const Brick& brick, float t, float step, int level) {
           if (!(value_in(brick, at(t)) >= scene_.iso)) return true;
           hit = brick;
           inside = t;
           outside = greatest(t - step, enter_);
           hit_level = level;
           return false;
         });
    if (inside < 0) return scene_.background;
    // Halving needs only to know on which side a point is, and an empty brick is outside.
    for (int i = 0; i < 6; ++i) {
      const float middle = (inside + outside) / 2;
      const Brick brick = field_.template find<Voxel, kWhere>(at(middle), hit_level);
      if (!brick.empty() && value_in(brick, at(middle)) >= scene_.iso) {
        hit = brick;
        inside = middle;
      } else {
        outside = middle;
      }
    }
    // Where the volume's own face cuts the solid, there is no isosurface to light.
    const float light = outside == enter_
                            ? 0.7F
                            : lighting(hit.gradient(at(inside)), 1e-5F / field_.levels[hit_level].voxel_size);
    return Float3{0.95F, 0.88F, 0.75F} * light;
  }

  BRICKCACHE_INLINE Float3 slice() {
    if (slice_t_ < enter_ || slice_t_ >= leave_) return scene_.background;
    const Brick brick = field_.template find<Voxel, kWhere>(at(slice_t_), level_at(scene_.slice_distance));
    const float value = brick.empty() ? -INFINITY : value_in(brick, at(slice_t_));
    return scene_.label_colours && value > 0 ? material_of(value).colour : grey(value);
  }

  const Field& field_;
  const Scene& scene_;
  const Material* materials_;
  Float3 heading_;  // In world units.
  Float3 to_voxels_;
  Float3 origin_;  // In voxels, but t counts world units.
  Float3 direction_;
  float enter_ = 0;
  float leave_ = INFINITY;
  float slice_t_ = 0;
};

}  // namespace brickcache
