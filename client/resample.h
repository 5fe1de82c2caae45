// Patches that are turned, scaled, bent and shaded, from any number of volumes at once.
#pragma once

#include <limits>

#include "brickcache.h"

namespace brickcache {

enum class Interpolation : std::uint8_t { nearest, linear };

/// From stored values to the float32 ones of a patch, step by step. The default changes nothing.
struct Shading {
  /// What stands for voxels beyond the level and, if `hide_missing`, for NaN and the volume's missing values.
  double background = 0;
  bool hide_missing = false;

  float scale = 1;
  float offset = 0;
  float low = -std::numeric_limits<float>::infinity();  ///< It is clamped to these two.
  float high = std::numeric_limits<float>::infinity();
  float gamma = 1;  ///< The power of its share of that range, which must then be finite.
  float gain = 1;
  float noise =
      0;  ///< The deviation of Gaussian noise, which depends only on the seed and the place in the patch.
  std::uint64_t seed = 0;

  bool operator==(const Shading&) const = default;
};

/// Moves a patch's voxel p by `amplitude * sin(frequency · p + phase)`, before its matrix applies.
struct Wave {
  std::array<float, kAxes> amplitude{};
  std::array<float, kAxes> frequency{};
  float phase = 0;
};

inline constexpr std::size_t kWaves = 6;

/// One patch of one volume.
struct Draw {
  const Volume* volume = nullptr;
  Transform matrix{};  ///< From the patch's z, y, x and 1 to the level's z, y and x.
  std::uint16_t level = 0;
  Shading shading{};
  std::array<Wave, kWaves> waves{};
};

/// Their volumes are of one client. The patches follow each other, each dense with x fastest.
struct Draws {
  std::span<const Draw> each;
  VoxelCoord shape;
  Interpolation interpolation = Interpolation::linear;

  /// float32 is shaded. With `nearest` it may also be the volumes' own type or, for any integers, int64.
  /// Beyond a level those are zero.
  VoxelType result = VoxelType::float32;
};

std::size_t bytes_of(const Draws& draws);

/// Into host memory, on all cores. It uses neither slots nor CUDA.
void resample(const Draws& draws, std::span<std::byte> out);

/// As `Volume::read_to_device`. A kernel reads the resident bricks where they are, and copies of the others.
void resample_to_device(const Draws& draws, void* out, std::size_t bytes, CudaStream stream);

}  // namespace brickcache
