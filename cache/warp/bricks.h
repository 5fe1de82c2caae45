// Reads a brick, ghost layer included, out of the tiles that it touches. A thread takes one column along z.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "cache/warp/warp.h"

namespace brickcache::warp {

struct BrickOrder {
  /// It counts from the brick's first ghost voxel. Tiles lie on a grid, and are cut back to `lo` and `hi`.
  struct Axis {
    std::int32_t origin = 0;  ///< Of the first tile's cell.
    std::int32_t step = 1;
    std::int32_t lo = 0;
    std::int32_t hi = 0;
    std::int32_t tiles = 0;

    struct Place {
      std::int32_t tile;
      std::int32_t offset;
      std::int32_t length;
    };

    BRICKCACHE_WARP bool contains(std::int32_t at) const { return lo <= at && at < hi; }
    BRICKCACHE_WARP Place place_of(std::int32_t at) const {
      const std::int32_t tile = (at - origin) / step;
      const std::int32_t first = std::max(origin + tile * step, lo);
      return {tile, at - first, std::min(origin + (tile + 1) * step, hi) - first};
    }
  };

  std::array<Axis, 3> axes{};
  std::int32_t edge = 0;
  const std::uint8_t* const* tiles = nullptr;  ///< x fastest. Null stands for zeros.
  std::uint8_t* slot = nullptr;
};

/// Calls `visit(z, voxel)` for those that lie in the level.
template <class Voxel, class Visit>
BRICKCACHE_WARP void read_column(const BrickOrder& brick, std::int32_t column, Visit visit) {
  constexpr std::int32_t kAtOnce = 8;
  const std::int32_t y = column / brick.edge;
  const std::int32_t x = column % brick.edge;
  if (!brick.axes[1].contains(y) || !brick.axes[2].contains(x)) return;
  const BrickOrder::Axis::Place row = brick.axes[1].place_of(y);
  const BrickOrder::Axis::Place across = brick.axes[2].place_of(x);
  const std::int32_t plane = row.length * across.length;
  const std::int32_t end = std::min(brick.axes[0].hi, brick.edge);
  for (std::int32_t z = std::max(brick.axes[0].lo, 0); z < end;) {
    const BrickOrder::Axis::Place layer = brick.axes[0].place_of(z);
    const auto* const tile = reinterpret_cast<const Voxel*>(
        brick.tiles[(layer.tile * brick.axes[1].tiles + row.tile) * brick.axes[2].tiles + across.tile]);
    std::int32_t at = layer.offset * plane + row.offset * across.length + across.offset;
    const std::int32_t stop = std::min(z + layer.length - layer.offset, end);
    for (; z < stop; z += kAtOnce, at += kAtOnce * plane) {
      std::array<Voxel, kAtOnce> voxels{};
      BRICKCACHE_UNROLL
      for (std::int32_t i = 0; i < kAtOnce; ++i) {
        if (tile != nullptr && z + i < stop) voxels[i] = tile[at + i * plane];
      }
      BRICKCACHE_UNROLL
      for (std::int32_t i = 0; i < kAtOnce; ++i) {
        if (z + i < stop) visit(z + i, voxels[i]);
      }
    }
    z = stop;
  }
}

template <class Voxel>
BRICKCACHE_WARP void cut_column(const BrickOrder& brick, std::int32_t column) {
  Voxel* const slot = reinterpret_cast<Voxel*>(brick.slot) + column;
  const std::ptrdiff_t plane = std::ptrdiff_t{brick.edge} * brick.edge;
  std::int32_t first = brick.edge;
  std::int32_t end = brick.edge;
  read_column<Voxel>(brick, column, [&](std::int32_t z, Voxel voxel) {
    slot[z * plane] = voxel;
    first = std::min(first, z);
    end = z + 1;
  });
  for (std::int32_t z = 0; z < first; ++z) slot[z * plane] = 0;
  for (std::int32_t z = end; z < brick.edge; ++z) slot[z * plane] = 0;
}

struct ColumnValues {
  float lo;
  float hi;
  std::uint32_t nonzero;
};

/// A comparison with NaN is false, which leaves it out of the range. Only +0.0 is zero.
template <class Voxel>
BRICKCACHE_WARP ColumnValues measure_column(const BrickOrder& brick, std::int32_t column) {
  using Limits = std::numeric_limits<Voxel>;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  Voxel lo = Limits::has_infinity ? Limits::infinity() : Limits::max();
  Voxel hi = Limits::has_infinity ? static_cast<Voxel>(-Limits::infinity()) : Limits::lowest();
  bool nonzero = false;
  read_column<Voxel>(brick, column, [&](std::int32_t /*z*/, Voxel voxel) {
    lo = voxel < lo ? voxel : lo;
    hi = voxel > hi ? voxel : hi;
    if constexpr (Limits::has_infinity)
      nonzero =
          nonzero ||
          std::bit_cast<std::conditional_t<sizeof(Voxel) == 4, std::uint32_t, std::uint64_t>>(voxel) != 0;
  });
  if (lo > hi) return {kInfinity, -kInfinity, nonzero};
  return {static_cast<float>(lo), static_cast<float>(hi), nonzero || lo != 0 || hi != 0};
}

}  // namespace brickcache::warp
