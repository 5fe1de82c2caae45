// One voxel of a resampled patch. The same source runs in the kernels and on CPU threads.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>

#include "client/resample.h"

#ifdef __CUDACC__
#define BRICKCACHE_SAMPLING __device__ __forceinline__
#else
#define BRICKCACHE_SAMPLING inline
#endif

namespace brickcache::resampling {

/// A cube of the level, such as the core of a brick.
struct Cell {
  const void* first = nullptr;  ///< Null if no part reaches it.
  std::int64_t pitch = 0;       ///< Voxels from row to row, and rows from plane to plane.
};

/// A box of one patch, and a table with the cells that it reaches. All triples are z, y and x.
struct Part {
  std::array<std::array<double, 4>, 3> matrix{};
  std::array<std::int64_t, 3> corner{};  ///< In its patch.
  std::array<std::uint32_t, 3> shape{};
  std::uint32_t edge = 1;        ///< Of a cell.
  std::uint64_t reciprocal = 0;  ///< Of the edge, times 2^40 and rounded up: division is slow on a GPU.
  std::int64_t out = 0;          ///< Where its patch starts, in voxels.
  std::int64_t out_plane = 0;
  std::int64_t out_row = 0;
  std::array<std::int64_t, 3> origin{};  ///< The first voxel of the table's first cell.
  std::array<std::uint32_t, 3> cells{};
  std::uint32_t first_cell = 0;
  std::array<std::uint32_t, 3> level_end{};  ///< From the origin, and no further than the table.
  VoxelType type = VoxelType::uint8;
  VoxelType result = VoxelType::float32;
  bool linear = true;
  bool bent = false;
  MissingValues missing{};
  Shading shading{};
  std::array<Wave, kWaves> waves{};
};

using Place = std::array<std::int32_t, 3>;  ///< Counts from a part's origin.

/// A fused step would round otherwise than the CPU does, and a nearest voxel could then be another.
BRICKCACHE_SAMPLING double add_product(double sum, double a, double b) {
#ifdef __CUDACC__
  return __dadd_rn(sum, __dmul_rn(a, b));
#else
  return sum + a * b;
#endif
}

template <class Voxel>
struct Found {
  const Voxel* voxel = nullptr;  ///< Null if it is beyond the level.
  std::uint32_t pitch = 0;
  bool inner = false;  ///< Its upper neighbours are in the same cell, and in the level.
};

template <class Voxel>
BRICKCACHE_SAMPLING Found<Voxel> find(const Part& part, const Cell* table, Place at) {
  std::uint32_t index = 0;
  std::array<std::uint32_t, 3> own{};
  bool inner = true;
  for (std::size_t i = 0; i < 3; ++i) {
    const auto place = static_cast<std::uint32_t>(at[i]);
    if (place >= part.level_end[i]) return {};
    const auto cell = static_cast<std::uint32_t>(place * part.reciprocal >> 40);
    own[i] = place - cell * part.edge;
    inner = inner && own[i] + 1 < part.edge && place + 1 < part.level_end[i];
    index = index * part.cells[i] + cell;
  }
  const Cell cell = table[part.first_cell + index];
  const auto pitch = static_cast<std::uint32_t>(cell.pitch);
  const auto* first = static_cast<const Voxel*>(cell.first);
  if (first == nullptr) return {};
  return {first + ((own[0] * pitch + own[1]) * pitch + own[2]), pitch, inner};
}

template <class Voxel>
using Sum = std::conditional_t<sizeof(Voxel) <= 2 || std::is_same_v<Voxel, float>, float, double>;

template <class Voxel>
BRICKCACHE_SAMPLING Sum<Voxel> value_of(const Part& part, const Voxel* voxel) {
  const auto background = static_cast<Sum<Voxel>>(part.shading.background);
  if (voxel == nullptr) return background;
  const auto value = static_cast<Sum<Voxel>>(*voxel);
  const bool hidden =
      part.shading.hide_missing && (value != value ||  // NOLINT(misc-redundant-expression): NaN.
                                    value == static_cast<Sum<Voxel>>(part.missing.first) ||
                                    value == static_cast<Sum<Voxel>>(part.missing.second));
  return hidden ? background : value;
}

template <class Voxel>
BRICKCACHE_SAMPLING Sum<Voxel> blend(const Part& part, const Cell* table, Place at,
                                     std::array<double, 3> share) {
  const auto [first, pitch, inner] = find<Voxel>(part, table, at);
  const auto weight = [&](std::size_t axis, int upper) {
    return static_cast<Sum<Voxel>>(upper != 0 ? share[axis] : 1 - share[axis]);
  };
  std::array<const Voxel*, 8> taps{};
  if (inner) {
    for (unsigned i = 0; i < 8; ++i) taps[i] = first + ((i / 4 * pitch + i / 2 % 2) * pitch + i % 2);
  } else {
    for (int i = 0; i < 8; ++i)
      taps[i] = find<Voxel>(part, table, {at[0] + i / 4, at[1] + i / 2 % 2, at[2] + i % 2}).voxel;
  }
  Sum<Voxel> sum = 0;
  for (int i = 0; i < 8; ++i)
    sum += value_of(part, taps[i]) * (weight(0, i / 4) * weight(1, i / 2 % 2) * weight(2, i % 2));
  return sum;
}

/// SplitMix64, and the Box-Muller transform.
BRICKCACHE_SAMPLING float normal_number(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  bits ^= bits >> 31;
  const float radius = sqrtf(-2 * logf(static_cast<float>((bits >> 40) + 1) * 0x1p-24F));
  return radius * cosf(static_cast<float>(bits & 0xffffff) * (0x1p-23F * std::numbers::pi_v<float>));
}

template <class Stored>
BRICKCACHE_SAMPLING float shaded(const Shading& shading, Stored stored, std::int64_t index) {
  // Adding zero would lose the sign of a zero.
  auto value = static_cast<float>(shading.offset == 0 ? stored * shading.scale
                                                      : stored * shading.scale + shading.offset);
  value = value < shading.low ? shading.low : value > shading.high ? shading.high : value;
  if (const float range = shading.high - shading.low; shading.gamma != 1 && range > 0)
    value = shading.low + range * powf((value - shading.low) / range, shading.gamma);
  value *= shading.gain;
  return shading.noise == 0
             ? value
             : value + shading.noise * normal_number(shading.seed, static_cast<std::uint64_t>(index));
}

BRICKCACHE_SAMPLING std::array<double, 3> bent(const Part& part, std::array<double, 3> point) {
  std::array<double, 3> moved = point;
  for (const Wave& wave : part.waves) {
    float angle = wave.phase;
    for (std::size_t k = 0; k < 3; ++k) angle += wave.frequency[k] * static_cast<float>(point[k]);
    const float height = sinf(angle);
    for (std::size_t k = 0; k < 3; ++k) moved[k] += wave.amplitude[k] * height;
  }
  return moved;
}

template <class Voxel>
BRICKCACHE_SAMPLING void write_voxel(const Part& part, const Cell* table, std::array<std::uint32_t, 3> voxel,
                                     void* out) {
  const std::array in_patch{part.corner[0] + voxel[0], part.corner[1] + voxel[1], part.corner[2] + voxel[2]};
  std::array point{static_cast<double>(in_patch[0]), static_cast<double>(in_patch[1]),
                   static_cast<double>(in_patch[2])};
  if (part.bent) point = bent(part, point);
  Place at{};
  std::array<double, 3> share{};
  for (std::size_t i = 0; i < 3; ++i) {
    // In SciPy's order.
    double place = part.matrix[i][3];
    for (std::size_t k = 0; k < 3; ++k) place = add_product(place, point[k], part.matrix[i][k]);
    const double whole = floor(part.linear ? place : place + 0.5);
    share[i] = place - whole;
    const double own = whole - static_cast<double>(part.origin[i]);
    at[i] = own > -2 && own < 0x1p30 ? static_cast<std::int32_t>(own) : -2;
  }
  const std::int64_t index = in_patch[0] * part.out_plane + in_patch[1] * part.out_row + in_patch[2];
  if (part.linear) {
    static_cast<float*>(out)[part.out + index] =
        shaded(part.shading, blend<Voxel>(part, table, at, share), index);
    return;
  }
  const Voxel* const nearest = find<Voxel>(part, table, at).voxel;
  if (part.result == VoxelType::float32) {
    static_cast<float*>(out)[part.out + index] = shaded(part.shading, value_of(part, nearest), index);
  } else if (const Voxel value = nearest == nullptr ? Voxel() : *nearest; part.result == part.type) {
    static_cast<Voxel*>(out)[part.out + index] = value;
  } else {
    static_cast<std::int64_t*>(out)[part.out + index] =
        static_cast<std::int64_t>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

/// A thread block takes so many voxels of a part.
inline constexpr std::array<std::uint32_t, 3> kBlockShape{4, 8, 8};

}  // namespace brickcache::resampling
