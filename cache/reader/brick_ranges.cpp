#include "cache/reader/brick_ranges.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "util/vectorised.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

/// A comparison with NaN is false, which leaves it out.
template <class T>
[[gnu::always_inline]] inline void widen(T value, T& low, T& high) {
  low = value < low ? value : low;
  high = value > high ? value : high;
}

/// Strips of `kColumns` are taken down a plane with their extremes in registers. The last overlaps the one
/// before.
template <class T, std::size_t kColumns>
BRICKCACHE_VECTORISED void widen_strips(const ConstVoxelView& tile, const VoxelBox& part, T* lows, T* highs) {
  const auto length = static_cast<std::size_t>(part.shape().x);
  const std::int64_t rows = part.shape().y;
  const std::int64_t step = tile.box.shape().x;
  for (VoxelCoord first = part.lo; first.z < part.hi.z; ++first.z) {
    const T* plane = reinterpret_cast<const T*>(tile.at(first));
    for (std::size_t next = 0; next < length; next += kColumns) {
      const std::size_t x = std::min(next, length - kColumns);
      std::array<T, kColumns> low;
      std::array<T, kColumns> high;
      std::copy_n(lows + x, kColumns, low.begin());
      std::copy_n(highs + x, kColumns, high.begin());
      for (std::int64_t y = 0; y < rows; ++y) {
        const T* row = plane + y * step + x;
#pragma GCC unroll 2
        for (std::size_t i = 0; i < kColumns; ++i) widen(row[i], low[i], high[i]);
      }
      std::ranges::copy(low, lows + x);
      std::ranges::copy(high, highs + x);
    }
  }
}

template <class T>
void widen_columns(const ConstVoxelView& tile, const VoxelBox& part, T* lows, T* highs) {
  constexpr std::size_t kWide = 64 / sizeof(T);
  (static_cast<std::size_t>(part.shape().x) >= kWide ? widen_strips<T, kWide>
                                                     : widen_strips<T, 1>)(tile, part, lows, highs);
}

/// The next place after `at` where the extent of a brick begins or ends.
std::int64_t next_cut(std::int64_t at, BrickFormat format) {
  const auto next_multiple = [&](std::int64_t shift) {
    return (floor_div(at - shift, format.size) + 1) * format.size + shift;
  };
  return std::min(next_multiple(-format.ghost), next_multiple(format.ghost));
}

}  // namespace

BrickRanges::BrickRanges(const VoxelBox& region, const BrickBox& bricks, BrickFormat format, VoxelType type)
    : region_(region),
      touched_(format.touching(region) & bricks),
      format_(format),
      type_(type),
      y_cuts_{region.lo.y},
      layer_end_(region.lo.z) {
  while (y_cuts_.back() < region.hi.y)
    y_cuts_.push_back(std::min(next_cut(y_cuts_.back(), format), region.hi.y));
  extremes_.resize(2 * (y_cuts_.size() - 1) * static_cast<std::size_t>(region.shape().x) * width_of(type));
  found_.reserve(static_cast<std::size_t>(touched_.count()));
  touched_.for_each(
      [&](BrickCoord at) { found_.push_back({static_cast<std::uint16_t>(bricks.index_of(at)), false, {}}); });
}

void BrickRanges::add(const ConstVoxelView& planes) {
  with_voxel_type(type_, [&]<class T>(T /*voxel*/) { add_as<T>(planes); });
}

template <class T>
void BrickRanges::add_as(const ConstVoxelView& planes) {
  using Limits = std::numeric_limits<T>;
  const VoxelBox given = planes.box & region_;
  const std::int64_t length = region_.shape().x;
  for (VoxelBox part = given; part.lo.z < given.hi.z; part.lo.z = part.hi.z) {
    const bool new_layer = part.lo.z == layer_end_;
    if (new_layer) layer_end_ = std::min(next_cut(layer_end_, format_), region_.hi.z);
    part.hi.z = std::min(layer_end_, given.hi.z);
    T* lows = reinterpret_cast<T*>(extremes_.data());
    for (std::size_t i = 1; i < y_cuts_.size(); ++i, lows += 2 * length) {
      if (new_layer) {
        std::fill_n(lows, length, Limits::has_infinity ? Limits::infinity() : Limits::max());
        std::fill_n(lows + length, length, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
      }
      part.lo.y = y_cuts_[i - 1];
      part.hi.y = y_cuts_[i];
      widen_columns(planes, part, lows, lows + length);
    }
    if (part.hi.z == layer_end_) end_layer<T>(part.lo.z);
  }
  // A range does not show NaN, -0.0 or what is too small for a float.
  if constexpr (std::is_floating_point_v<T>) {
    touched_.for_each([&](BrickCoord at) {
      bool& nonzero = found_[touched_.index_of(at)].nonzero;
      nonzero = nonzero || !all_zero(planes, format_.extent(at) & given);
    });
  }
}

/// All planes of a layer belong to the same bricks, so any `z` stands for it.
template <class T>
void BrickRanges::end_layer(std::int64_t z) {
  const std::int64_t length = region_.shape().x;
  const T* lows = reinterpret_cast<const T*>(extremes_.data());
  for (std::size_t i = 1; i < y_cuts_.size(); ++i, lows += 2 * length) {
    const VoxelBox part{{z, y_cuts_[i - 1], region_.lo.x}, {z + 1, y_cuts_[i], region_.hi.x}};
    (format_.touching(part) & touched_).for_each([&](BrickCoord at) {
      const VoxelBox own = format_.extent(at) & part;
      const auto columns = [&](const T* row) {
        return std::span(row + (own.lo.x - part.lo.x), own.shape().x);
      };
      PastedBrick& brick = found_[touched_.index_of(at)];
      brick.range.widen({static_cast<float>(std::ranges::min(columns(lows))),
                         static_cast<float>(std::ranges::max(columns(lows + length)))});
      brick.nonzero = brick.nonzero || brick.range.lo < 0 || brick.range.hi > 0;
    });
  }
}

}  // namespace brickcache
