#include "tools/render/look.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numbers>
#include <numeric>

#include "proto/error.h"
#include "tools/common/region.h"
#include "tools/render/march.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr float kFieldOfView = 30;
constexpr float kRadians = std::numbers::pi_v<float> / 180;

// From here up a float is a marker, as netCDF's fill value is, and sets no contrast.
constexpr float kFillMagnitude = 9e36F;

// An opacity of 1 dims a ray by this many factors of e across the subject.
constexpr float kDepthAtFullOpacity = 200;

/// Clear at the backdrop, and from deep blue through amber to white above the threshold.
std::vector<TransferPoint> default_transfer(ValueRange window, const Contrast& contrast) {
  const auto [near, far] =
      contrast.bright_backdrop ? std::pair(window.hi, window.lo) : std::pair(window.lo, window.hi);
  const float from = std::lerp(
      near, far, clamped(((contrast.backdrop + contrast.threshold) / 2 - near) / (far - near), 0, 0.9F));
  const auto at = [&, end = far](float share) { return std::lerp(from, end, share); };
  std::vector<TransferPoint> points{{at(0), {0.1F, 0.25F, 0.55F}, 0},
                                    {at(0.2F), {0.2F, 0.55F, 0.75F}, 0.03F},
                                    {at(0.45F), {0.95F, 0.6F, 0.25F}, 0.3F},
                                    {at(1), {1, 0.97F, 0.85F}, 1}};
  if (contrast.bright_backdrop) std::ranges::reverse(points);
  return points;
}

/// True if the volume's edges are bright nearly all along, as in an inverted picture or one by transmitted
/// light.
bool has_bright_edges(const Preview& preview, float threshold) {
  const VoxelBox cells{{}, preview.shape};
  int edge = 0;
  int bright = 0;
  cells.for_each([&](VoxelCoord at) {
    const auto outermost =
        VoxelCoord::per_axis([&](int i) { return at[i] == 0 || at[i] == cells.hi[i] - 1 ? 1 : 0; });
    if (outermost.z + outermost.y + outermost.x < 2) return;
    ++edge;
    bright += preview.values[cells.index_of(at)] > threshold ? 1 : 0;
  });
  return 10 * bright > 9 * edge;
}

/// Labels have no order, so neighbouring ones get colours far apart, and 0 is clear.
void fill_label_materials(Scene& scene, float extinction) {
  for (int i = 0; i < kMaterials; ++i) {
    const auto channel = [&](float phase) {
      return 0.62F + 0.36F * std::cos(2.4F * static_cast<float>(i) + phase);
    };
    scene.materials[i] = {{channel(0), channel(2.1F), channel(4.2F)}, i == 0 ? 0 : extinction};
  }
}

void fill_materials(Scene& scene, const std::vector<TransferPoint>& points, float extinction) {
  for (int i = 0; i < kMaterials; ++i) {
    const float value = scene.window_lo + static_cast<float>(i) / (kMaterials - 1) / scene.window_scale;
    const auto above =
        std::ranges::upper_bound(points.begin() + 1, points.end() - 1, value, {}, &TransferPoint::value);
    const TransferPoint& below = *(above - 1);
    const float share = clamped((value - below.value) / (above->value - below.value), 0, 1);
    scene.materials[i] = {below.colour + (above->colour - below.colour) * share,
                          extinction * std::lerp(below.opacity, above->opacity, share)};
  }
}

/// True if neighbours differ nearly as much as cells far apart do.
bool is_noise(const std::vector<float>& cells, ValueRange window) {
  const auto difference_at = [&](std::size_t distance) {
    double sum = 0;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      const float a = std::clamp(cells[i], window.lo, window.hi);
      const float b = std::clamp(cells[(i + distance) % cells.size()], window.lo, window.hi);
      if (!std::isnan(a - b)) sum += std::abs(a - b);
    }
    return sum;
  };
  return difference_at(1) > 0.8 * difference_at(cells.size() * 38 / 100);
}

/// Otsu's threshold: the one that sets the two classes' means furthest apart, weighted by their sizes.
void split(const std::vector<float>& sorted, Contrast& contrast) {
  const auto clipped = [&](float value) {
    return static_cast<double>(std::clamp(value, contrast.window.lo, contrast.window.hi));
  };
  const double total = std::transform_reduce(sorted.begin(), sorted.end(), 0.0, std::plus(), clipped);
  double dark = 0;
  double best = 0;
  for (std::size_t i = 1; i < sorted.size(); ++i) {
    dark += clipped(sorted[i - 1]);
    const auto below = static_cast<double>(i);
    const auto above = static_cast<double>(sorted.size() - i);
    const double gap = (total - dark) / above - dark / below;
    if (sorted[i] == sorted[i - 1] || below * above * gap * gap <= best) continue;
    best = below * above * gap * gap;
    contrast.backdrop = static_cast<float>(dark / below);
    contrast.threshold = static_cast<float>(dark / below + gap / 2);
  }
}

Float3 cross(Float3 a, Float3 b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

/// The camera is aimed as if the stored axes were square and right-handed. This turns, slants and mirrors its
/// vectors, so that the picture is of the volume as the file places it. A body is seen upright and from the
/// front; anything else, and a slice, keeps its stored x to the right and y down.
void apply_transform(Scene& scene, const Transform& transform, std::string_view world) {
  const auto unit = [&](std::size_t column) {
    const double length = std::hypot(transform[0][column], transform[1][column], transform[2][column]);
    const auto part = [&](std::size_t row) { return static_cast<float>(transform[row][column] / length); };
    return Float3{part(2), part(1), part(0)};
  };
  const Float3 x = unit(2);
  const Float3 y = unit(1);
  const Float3 z = unit(0);
  const Float3 right = world.empty() ? x : Float3{world == "RAS" ? -1.0F : 1.0F, 0, 0};
  const Float3 down =
      world.empty() ? (y - x * dot(x, y)) * (1 / std::sqrt(1 - dot(x, y) * dot(x, y))) : Float3{0, 0, -1};
  for (Float3* each : {&scene.forward, &scene.right, &scene.down}) {
    const Float3 in_world = right * each->x + down * each->y + cross(right, down) * each->z;
    *each = Float3{dot(in_world, cross(y, z)), dot(in_world, cross(z, x)), dot(in_world, cross(x, y))} *
            (1 / dot(x, cross(y, z)));
  }
}

/// A constant array may have been packed with a scale of 0.
double step_of_values(const VolumeInfo& volume) {
  return volume.value_scale == 0 ? 1 : std::abs(volume.value_scale);
}

ValueRange values_that_show(const Scene& scene) {
  const float above_window_lo = std::nextafter(scene.window_lo, INFINITY);
  if (scene.mode == RenderMode::isosurface) return ValueRange{scene.iso, INFINITY};
  if (scene.mode != RenderMode::composite || scene.label_colours)
    return ValueRange{above_window_lo, INFINITY};
  // Each material reaches to its neighbours; a little more allows for rounding.
  const auto value_at = [&](float place) {
    return scene.window_lo + place / (kMaterials - 1) / scene.window_scale;
  };
  ValueRange visible;
  for (int i = 0; i < kMaterials; ++i) {
    if (scene.materials[i].extinction <= 0) continue;
    const auto place = static_cast<float>(i);
    visible.widen({i == 0 ? -INFINITY : std::max(value_at(place - 1.01F), above_window_lo),
                   i == kMaterials - 1 ? INFINITY : value_at(place + 1.01F)});
  }
  return visible;
}

}  // namespace

std::vector<TransferPoint> parse_transfer(std::string_view text) {
  std::vector<TransferPoint> points;
  for (const std::string_view point : split_at(text, ',')) {
    auto parts = split_at(point, ':');
    parts.resize(std::max<std::size_t>(parts.size(), 3));
    const std::string_view hex = parts[1].substr(parts[1].starts_with('#') ? 1 : 0);
    unsigned rgb = 0;
    if (parts.size() != 3 || hex.size() != 6 ||
        std::from_chars(hex.begin(), hex.end(), rgb, 16).ptr != hex.end()) {
      throw Error(ErrorCode::bad_request, fmt::format("'{}' is not of the form VALUE:RRGGBB:OPACITY", point));
    }
    const auto channel = [&](int shift) { return static_cast<float>(rgb >> shift & 255U) / 255; };
    const TransferPoint next{
        parse_number(parts[0]), {channel(16), channel(8), channel(0)}, parse_number(parts[2])};
    if (next.opacity < 0 || next.opacity > 1 || (!points.empty() && next.value <= points.back().value)) {
      throw Error(ErrorCode::bad_request,
                  fmt::format("at '{}': values must rise, and opacities be from 0 to 1", point));
    }
    points.push_back(next);
  }
  if (points.size() < 2) throw Error(ErrorCode::bad_request, "a transfer function needs two points or more");
  return points;
}

std::optional<Contrast> contrast_of(const Preview& preview, const VolumeInfo& volume) {
  std::vector<float> values = preview.values;
  std::erase_if(values, [](float value) { return !(std::abs(value) < kFillMagnitude); });
  std::ranges::sort(values);
  if (values.empty() || values.front() == values.back()) return std::nullopt;
  // Scanners pad their images with one negative value, far below any that they measure.
  auto brighter = std::ranges::upper_bound(values, values.front());
  if (values.front() < 0 && shown_value(values.front(), volume) < 0 && *brighter < values.back() &&
      *brighter - values.front() > (values.back() - *brighter) / 4) {
    values.erase(values.begin(), brighter);
    brighter = std::ranges::upper_bound(values, values.front());
  }
  // A few dead voxels or a bright speck do not set the window. The lowest value is left out of the count,
  // or all of a small specimen in empty space would be such a speck.
  ValueRange window{values[values.size() / 200], *(values.end() - 1 - (values.end() - brighter) / 100)};
  if (window.lo == window.hi) window = {values.front(), values.back()};
  // But if the rest is only noise, what stands far above it is the subject.
  const auto far_above = std::ranges::upper_bound(values, 3 * window.hi - 2 * window.lo);
  if (far_above != values.end() && is_noise(preview.values, window))
    window.hi = far_above[(values.end() - far_above) * 9 / 10];
  Contrast contrast = contrast_of(window);
  split(values, contrast);
  contrast.bright_backdrop = has_bright_edges(preview, contrast.threshold);
  // The threshold lies midway between the two means.
  if (contrast.bright_backdrop) contrast.backdrop = 2 * contrast.threshold - contrast.backdrop;
  return contrast;
}

Contrast contrast_of(ValueRange range) {
  if (!std::isfinite(range.lo)) range.lo = std::isfinite(range.hi) ? std::min(range.hi, 0.0F) : 0;
  if (!std::isfinite(range.hi)) range.hi = range.lo;
  // A volume of one value shows as a solid, or as nothing if that is 0.
  if (range.lo == range.hi)
    range = range.lo == 0 ? ValueRange{0, 1} : ValueRange{range.lo - std::abs(range.lo) / 2, range.lo};
  return {range, std::lerp(range.lo, range.hi, 0.25F), range.lo};
}

void aim(Scene& scene, float azimuth, float elevation, float field_of_view) {
  const float turn = azimuth * kRadians;
  const float tilt = elevation * kRadians;
  scene.pixel_angle =
      2 * std::tan(field_of_view * kRadians / 2) / static_cast<float>(std::min(scene.width, scene.height));
  scene.forward = {-std::sin(turn) * std::cos(tilt), std::sin(tilt), std::cos(turn) * std::cos(tilt)};
  scene.right = Float3{std::cos(turn), 0, std::sin(turn)} * scene.pixel_angle;
  scene.down = Float3{std::sin(turn) * std::sin(tilt), std::cos(tilt), -std::cos(turn) * std::sin(tilt)} *
               scene.pixel_angle;
}

Scene make_scene(const Look& look, const Contrast& contrast, const VolumeInfo& volume,
                 const VoxelBox& subject, float orbit) {
  const auto [dz, dy, dx] = volume.voxel_shape();
  const Float3 spacing{static_cast<float>(dx), static_cast<float>(dy), static_cast<float>(dz)};
  const auto in_world = [&](VoxelCoord at) {
    return Float3{static_cast<float>(at.x), static_cast<float>(at.y), static_cast<float>(at.z)} * spacing;
  };
  const VoxelCoord shape = volume.levels[0].shape;
  const RenderMode mode = look.mode.value_or(look.iso                                ? RenderMode::isosurface
                                             : shape.z == 1 && look.transfer.empty() ? RenderMode::slice
                                                                                     : RenderMode::composite);
  const bool slice = mode == RenderMode::slice;
  const Float3 size = in_world(subject.shape());
  const float diagonal = std::sqrt(dot(size, size));

  Scene scene;
  scene.width = look.width;
  scene.height = look.height;
  aim(scene, look.azimuth.value_or(slice ? 0 : 35) + orbit, look.elevation.value_or(slice ? 0 : 25),
      kFieldOfView);
  if (volume.transform) apply_transform(scene, *volume.transform, slice ? "" : volume.world);
  Float3 target = look.centre ? in_world(*look.centre) + spacing * 0.5F : in_world(subject.lo) + size * 0.5F;
  float distance = diagonal / 2 / std::sin(kFieldOfView * kRadians / 2);
  if (slice && !look.azimuth && !look.elevation) {
    // It fills the picture, and goes through voxels' centres.
    distance = 1.04F *
               std::max(size.x / static_cast<float>(look.width), size.y / static_cast<float>(look.height)) /
               scene.pixel_angle;
    target.z = (std::floor(target.z / spacing.z) + 0.5F) * spacing.z;
  }
  scene.slice_distance = distance / look.zoom;
  scene.eye = target - scene.forward * scene.slice_distance;

  ValueRange window = look.window.value_or(contrast.window);
  if (!look.transfer.empty() && mode == RenderMode::composite)
    window = {look.transfer.front().value, look.transfer.back().value};
  const bool labels = volume.spec.labels;
  scene.label_colours =
      labels && look.transfer.empty() && !look.window && (slice || mode == RenderMode::composite);
  if (scene.label_colours) window = {0, 1};
  scene.missing = static_cast<float>(volume.missing_value);
  scene.other_missing = static_cast<float>(volume.other_missing_value);
  scene.sign = sign_of_values(volume);
  scene.fixed_level = look.level.value_or(-1);
  scene.mode = mode;
  // A subject of few voxels is magnified, and so would be the steps across its faces.
  scene.step_voxels =
      look.step_voxels.value_or(std::min(0.5F, diagonal / std::min({spacing.x, spacing.y, spacing.z}) / 200));
  scene.skipping = look.skipping;
  scene.nearest = labels;
  scene.lit = look.lit && !scene.label_colours;
  scene.window_lo = window.lo;
  scene.window_scale = static_cast<float>(1 / (static_cast<double>(window.hi) - window.lo));
  scene.iso = look.iso.value_or(labels ? 0.5F : std::clamp(contrast.threshold, window.lo, window.hi));
  scene.background = {0.07F, 0.08F, 0.1F};
  const float extinction = look.density * kDepthAtFullOpacity / diagonal;
  if (scene.label_colours) {
    fill_label_materials(scene, extinction);
  } else {
    fill_materials(scene,
                   look.transfer.empty()
                       ? default_transfer(window, look.window ? contrast_of(window) : contrast)
                       : look.transfer,
                   extinction);
  }
  if (mode == RenderMode::composite) scene.clear_below = values_that_show(scene).lo;
  return scene;
}

float sign_of_values(const VolumeInfo& volume) {
  return volume.value_scale < 0 && !volume.spec.labels ? -1 : 1;
}

ValueRange times_sign(ValueRange range, float sign) {
  return sign < 0 ? ValueRange{-range.hi, -range.lo} : range;
}

Look in_stored_values(Look look, const VolumeInfo& volume) {
  const auto convert = [&](float& value) {
    value = static_cast<float>((value - volume.value_offset) / step_of_values(volume));
  };
  if (look.window) {
    convert(look.window->lo);
    convert(look.window->hi);
  }
  if (look.iso) convert(*look.iso);
  for (TransferPoint& point : look.transfer) convert(point.value);
  return look;
}

float shown_value(float stored, const VolumeInfo& volume) {
  return static_cast<float>(stored * step_of_values(volume) + volume.value_offset);
}

std::optional<ValueRange> visible_in(const Scene& scene) {
  return scene.skipping ? std::optional(times_sign(values_that_show(scene), scene.sign)) : std::nullopt;
}

}  // namespace brickcache
