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
#define BRICKCACHE_UNROLLED _Pragma("unroll")
#else
#define BRICKCACHE_SAMPLING inline
#define BRICKCACHE_UNROLLED
#endif

namespace brickcache::resampling {

/// The threads of a block. A warp of a turned patch reads fewer rows if it is nearly square.
inline constexpr std::array<std::uint32_t, 3> kBlockThreads{1, 32, 8};
inline constexpr std::uint32_t kThreadVoxels = 16;

/// A cube of the level, such as the core of a brick.
struct alignas(16) Cell {
  const void* first = nullptr;  ///< Null if no part reaches it.
  std::int64_t pitch =
      0;  ///< Voxels from row to row, and rows from plane to plane. Beyond the edge is a ghost layer.
};

/// A box of one patch, and a table with the cells that it reaches. All triples are z, y and x.
struct alignas(16) Part {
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
  bool shifted = false;  ///< Its voxel v is just the one at `shift` + v from the origin.
  bool copies = false;   ///< Nearest voxels keep their bits.
  std::array<std::int32_t, 3> shift{};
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

template <class T>
BRICKCACHE_SAMPLING T loaded(const T* address) {
#ifdef __CUDACC__
  return __ldg(address);
#else
  return *address;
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
  bool in_core = true;
  for (std::size_t i = 0; i < 3; ++i) {
    const auto place = static_cast<std::uint32_t>(at[i]);
    if (place >= part.level_end[i]) return {};
    const auto cell = static_cast<std::uint32_t>(place * part.reciprocal >> 40);
    own[i] = place - cell * part.edge;
    inner = inner && place + 1 < part.level_end[i];
    in_core = in_core && own[i] + 1 < part.edge;
    index = index * part.cells[i] + cell;
  }
  const Cell cell = table[part.first_cell + index];
  const auto pitch = static_cast<std::uint32_t>(cell.pitch);
  const auto* first = static_cast<const Voxel*>(cell.first);
  if (first == nullptr) return {};
  return {first + ((own[0] * pitch + own[1]) * pitch + own[2]), pitch,
          inner && (in_core || pitch > part.edge)};
}

template <class Voxel>
using Sum = std::conditional_t<sizeof(Voxel) <= 2 || std::is_same_v<Voxel, float>, float, double>;

template <class Voxel>
BRICKCACHE_SAMPLING Sum<Voxel> unless_missing(const Part& part, Voxel voxel) {
  const auto value = static_cast<Sum<Voxel>>(voxel);
  const bool hidden =
      part.shading.hide_missing && (value != value ||  // NOLINT(misc-redundant-expression): NaN.
                                    value == static_cast<Sum<Voxel>>(part.missing.first) ||
                                    value == static_cast<Sum<Voxel>>(part.missing.second));
  return hidden ? static_cast<Sum<Voxel>>(part.shading.background) : value;
}

template <class Voxel>
BRICKCACHE_SAMPLING Sum<Voxel> value_of(const Part& part, const Voxel* voxel) {
  return voxel == nullptr ? static_cast<Sum<Voxel>>(part.shading.background) : unless_missing(part, *voxel);
}

template <class Voxel>
BRICKCACHE_SAMPLING Sum<Voxel> blend(const Part& part, const Cell* table, Place at,
                                     std::array<double, 3> share) {
  const auto [first, pitch, inner] = find<Voxel>(part, table, at);
  std::array<Sum<Voxel>, 8> taps{};
  if (inner) {
    BRICKCACHE_UNROLLED
    for (unsigned i = 0; i < 8; ++i)
      taps[i] = static_cast<Sum<Voxel>>(loaded(first + (i / 4 * pitch + i / 2 % 2) * pitch + i % 2));
    if (part.shading.hide_missing) {
      for (Sum<Voxel>& tap : taps) tap = unless_missing(part, tap);
    }
  } else {
    for (std::size_t i = 0; i < 3; ++i) {
      if (static_cast<std::uint32_t>(at[i] + 1) > part.level_end[i])
        return static_cast<Sum<Voxel>>(part.shading.background);
    }
    BRICKCACHE_UNROLLED
    for (int i = 0; i < 8; ++i)
      taps[i] =
          value_of(part, find<Voxel>(part, table, {at[0] + i / 4, at[1] + i / 2 % 2, at[2] + i % 2}).voxel);
  }
  BRICKCACHE_UNROLLED
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const auto upper = static_cast<Sum<Voxel>>(share[axis]);
    const std::size_t half = 4 >> axis;
    for (std::size_t i = 0; i < half; ++i) taps[i] = taps[i] * (1 - upper) + taps[i + half] * upper;
  }
  return taps[0];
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
BRICKCACHE_SAMPLING void write_nearest(const Part& part, bool inside, Voxel voxel, std::int64_t index,
                                       void* out) {
  if (part.copies) {
    static_cast<Voxel*>(out)[part.out + index] = voxel;
  } else if (part.result == VoxelType::float32) {
    static_cast<float*>(out)[part.out + index] =
        shaded(part.shading, value_of(part, inside ? &voxel : nullptr), index);
  } else {
    static_cast<std::int64_t*>(out)[part.out + index] =
        static_cast<std::int64_t>(voxel);  // NOLINT(bugprone-signed-char-misuse)
  }
}

/// So many voxels of a part, in a line along one axis.
struct Run {
  std::array<std::uint32_t, 3> first{};
  std::uint32_t count = 0;
};

template <std::size_t kAxis>
BRICKCACHE_SAMPLING std::int64_t stride_along(const Part& part) {
  return kAxis == 0 ? part.out_plane : kAxis == 1 ? part.out_row : 1;
}

/// Calls `write(at, share, index)` for each: the voxel at or below its place, how far beyond that it lies,
/// and its index in the patch.
template <std::size_t kAxis, class Write>
BRICKCACHE_SAMPLING void for_each_place(const Part& part, const Run& run, std::int64_t index, double lift,
                                        Write write) {
  std::array<double, 3> straight{};
  for (std::size_t i = 0; i < 3; ++i) straight[i] = static_cast<double>(part.corner[i] + run.first[i]);
  for (std::uint32_t voxel = 0; voxel < run.count;
       ++voxel, ++straight[kAxis], index += stride_along<kAxis>(part)) {
    const std::array<double, 3> point = part.bent ? bent(part, straight) : straight;
    Place at{};
    std::array<double, 3> share{};
    for (std::size_t i = 0; i < 3; ++i) {
      // In SciPy's order.
      double place = part.matrix[i][3];
      for (std::size_t k = 0; k < 3; ++k) place = add_product(place, point[k], part.matrix[i][k]);
      const auto whole = static_cast<std::int64_t>(floor(place + lift));
      share[i] = place - static_cast<double>(whole);
      const auto own = static_cast<std::uint64_t>(whole - part.origin[i] + 1);
      at[i] = own < 1U << 30 ? static_cast<std::int32_t>(own) - 1 : -2;
    }
    write(at, share, index);
  }
}

template <class Voxel, std::size_t kAxis>
BRICKCACHE_SAMPLING void write_run(const Part& part, const Cell* table, const Run& run, void* out) {
  const auto in_patch = [&](std::size_t axis) { return part.corner[axis] + run.first[axis]; };
  const std::int64_t first = in_patch(0) * part.out_plane + in_patch(1) * part.out_row + in_patch(2);
  const auto nearest = [&](Place at, std::int64_t index) {
    const Voxel* const voxel = find<Voxel>(part, table, at).voxel;
    write_nearest(part, voxel != nullptr, voxel == nullptr ? Voxel() : loaded(voxel), index, out);
  };
  if (part.shifted) {
    Place at{};
    for (std::size_t i = 0; i < 3; ++i) at[i] = part.shift[i] + static_cast<std::int32_t>(run.first[i]);
    for (std::uint32_t voxel = 0; voxel < run.count; ++voxel, ++at[kAxis])
      nearest(at, first + voxel * stride_along<kAxis>(part));
  } else if (part.linear) {
    for_each_place<kAxis>(part, run, first, 0,
                          [&](Place at, std::array<double, 3> share, std::int64_t index) {
                            static_cast<float*>(out)[part.out + index] =
                                shaded(part.shading, blend<Voxel>(part, table, at, share), index);
                          });
  } else {
    for_each_place<kAxis>(
        part, run, first, 0.5,
        [&](Place at, std::array<double, 3> /*share*/, std::int64_t index) { nearest(at, index); });
  }
}

}  // namespace brickcache::resampling
