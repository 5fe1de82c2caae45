#include "tests/tools/reference_marcher.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace brickcache::test {
namespace {

/// z, y, x.
using Vector = std::array<double, 3>;

Vector vector_of(Float3 v) {
  return {v.z, v.y, v.x};
}

Vector along(const Vector& from, const Vector& direction, double t) {
  return {from[0] + t * direction[0], from[1] + t * direction[1], from[2] + t * direction[2]};
}

double inner(const Vector& a, const Vector& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

/// A level, sampled at world positions.
struct Array {
  VoxelBox box;
  std::vector<double> values;
  Vector voxel;  // Its world size.
  double size = 0;

  double at(VoxelCoord index) const {
    return values[box.index_of(
        VoxelCoord::per_axis([&](int i) { return std::clamp<std::int64_t>(index[i], 0, box.hi[i] - 1); }))];
  }

  double nearest(const Vector& world) const {
    return at(VoxelCoord::per_axis([&](int i) { return std::llround(std::floor(world[i] / voxel[i])); }));
  }

  double linear(const Vector& world) const {
    Vector centred{};
    for (std::size_t i = 0; i < 3; ++i) centred[i] = world[i] / voxel[i] - 0.5;
    const auto first = VoxelCoord::per_axis([&](int i) { return std::llround(std::floor(centred[i])); });
    double sum = 0;
    VoxelBox{first, first + VoxelCoord::all(2)}.for_each([&](VoxelCoord corner) {
      double weight = 1;
      for (int i = 0; i < 3; ++i) weight *= 1 - std::abs(centred[i] - static_cast<double>(corner[i]));
      sum += weight * at(corner);
    });
    return sum;
  }

  Vector gradient(const Vector& world) const {
    Vector result{};
    for (std::size_t i = 0; i < 3; ++i) {
      Vector axis{};
      axis[i] = voxel[i];
      result[i] = (linear(along(world, axis, 0.5)) - linear(along(world, axis, -0.5))) / voxel[i];
    }
    return result;
  }
};

struct Sample {
  double t;
  const Array* level;
};

class Tracer {
 public:
  Tracer(const std::vector<Array>& levels, const Scene& scene, int column, int row)
      : levels_(levels), scene_(scene) {
    heading_ =
        along(along(vector_of(scene.forward), vector_of(scene.right), column + 0.5 - scene.width / 2.0),
              vector_of(scene.down), row + 0.5 - scene.height / 2.0);
    stretch_ = std::sqrt(inner(heading_, heading_));
    heading_ = along({}, heading_, 1 / stretch_);
    for (int i = 0; i < 3; ++i) {
      const double near = -eye_[i] / heading_[i];
      const double far =
          (static_cast<double>(levels[0].box.hi[i]) * levels[0].voxel[i] - eye_[i]) / heading_[i];
      enter_ = std::max(enter_, std::min(near, far));
      leave_ = std::min(leave_, std::max(near, far));
    }
  }

  Vector colour() const {
    if (enter_ >= leave_) return background_;
    if (scene_.mode == RenderMode::composite) return composite();
    if (scene_.mode == RenderMode::isosurface) return isosurface();
    double best = -std::numeric_limits<double>::infinity();
    if (scene_.mode == RenderMode::maximum) {
      for (const Sample& sample : samples()) best = std::max(best, value(sample));
    } else if (const double t = scene_.slice_distance * stretch_; t >= enter_ && t < leave_) {
      best = value({t, &level_at(scene_.slice_distance)});
    } else {
      return background_;
    }
    return along({}, {1, 1, 1}, windowed(best));
  }

 private:
  const Array& level_at(double t) const {
    if (scene_.fixed_level >= 0) return levels_[scene_.fixed_level];
    return *std::find_if(levels_.rbegin(), levels_.rend() - 1,
                         [&](const Array& level) { return level.size <= t * scene_.pixel_angle; });
  }

  std::vector<Sample> samples() const {
    std::vector<Sample> all;
    for (const Array& level : levels_) {
      const double step = level.size * scene_.step_voxels;
      for (double k = std::floor(enter_ / step); (k + 0.5) * step < leave_;
           ++k) {  // NOLINT(bugprone-*): whole numbers.
        const double t = (k + 0.5) * step;
        if (t >= enter_ && &level_at(t) == &level) all.push_back({t, &level});
      }
    }
    return all;
  }

  double value(const Sample& sample) const {
    const Vector world = along(eye_, heading_, sample.t);
    return scene_.nearest ? sample.level->nearest(world) : sample.level->linear(world);
  }

  double windowed(double number) const {
    return std::clamp((number - scene_.window_lo) * scene_.window_scale, 0.0, 1.0);
  }

  double light(const Sample& sample, double steep) const {
    const Vector slope =
        along({}, sample.level->gradient(along(eye_, heading_, sample.t)), scene_.window_scale);
    const Vector lamp =
        along(along(along({}, heading_, 0.8), vector_of(scene_.right), 0.36 / scene_.pixel_angle),
              vector_of(scene_.down), 0.48 / scene_.pixel_angle);
    return std::min(
        1.0, 0.25 + 0.75 * (std::abs(inner(slope, lamp)) + steep) / (std::sqrt(inner(slope, slope)) + steep));
  }

  Vector composite() const {
    Vector sum{};
    double clear = 1;
    for (const Sample& sample : samples()) {
      const double place = windowed(value(sample)) * (kMaterials - 1);
      const Material& a = scene_.materials[static_cast<int>(std::floor(place))];
      const Material& b = scene_.materials[static_cast<int>(std::ceil(place))];
      const double share = place - std::floor(place);
      const double step = sample.level->size * scene_.step_voxels;
      const double alpha = 1 - std::exp(-step * ((1 - share) * a.extinction + share * b.extinction));
      if (alpha == 0) continue;
      const Vector material = along(along({}, vector_of(a.colour), 1 - share), vector_of(b.colour), share);
      sum = along(sum, material, clear * alpha * (scene_.lit ? light(sample, 0.004 / step) : 1));
      clear *= 1 - alpha;
    }
    return along(sum, background_, clear);
  }

  Vector isosurface() const {
    for (Sample hit : samples()) {
      if (value(hit) < scene_.iso) continue;
      double before = std::max(enter_, hit.t - hit.level->size * scene_.step_voxels);
      for (int i = 0; i < 6; ++i) {
        const double middle = (before + hit.t) / 2;
        (value({middle, hit.level}) < scene_.iso ? before : hit.t) = middle;
      }
      return along({}, {0.75, 0.88, 0.95}, before == enter_ ? 0.7 : light(hit, 1e-5 / hit.level->size));
    }
    return background_;
  }

  const std::vector<Array>& levels_;
  const Scene& scene_;
  Vector eye_ = vector_of(scene_.eye);
  Vector background_ = vector_of(scene_.background);
  Vector heading_{};
  double stretch_ = 1;
  double enter_ = 0;
  double leave_ = std::numeric_limits<double>::infinity();
};

}  // namespace

Pixels reference_picture(const std::vector<DenseVolume>& levels, const VolumeInfo& info, const Scene& scene) {
  const Vector spacing = info.spacing.value_or(Vector{1, 1, 1});
  std::vector<Array> arrays(levels.size());
  for (std::size_t i = 0; i < levels.size(); ++i) {
    Array& array = arrays[i];
    array.box = levels[i].box();
    array.box.for_each(
        [&](VoxelCoord at) { array.values.push_back(static_cast<double>(levels[i].value(at))); });
    array.size = std::ranges::min(spacing);
    for (std::size_t axis = 0; axis < 3; ++axis) {
      array.voxel[axis] = spacing[axis] * info.levels[i].scale[axis];
      if (info.levels[i].scale[axis] > 1) array.size = std::max(array.size, array.voxel[axis]);
    }
  }
  Pixels pixels;
  for (int row = 0; row < scene.height; ++row) {
    for (int column = 0; column < scene.width; ++column) {
      std::uint32_t pixel = 0xff;
      for (const double channel : Tracer(arrays, scene, column, row).colour()) {
        pixel = pixel << 8 | static_cast<std::uint32_t>(std::lround(255 * std::clamp(channel, 0.0, 1.0)));
      }
      pixels.push_back(pixel);
    }
  }
  return pixels;
}

}  // namespace brickcache::test
