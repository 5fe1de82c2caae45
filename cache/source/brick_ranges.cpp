// Ghost layers make bricks overlap, and a thin layer is slow to scan. So the region is cut along z and y
// wherever a brick begins or ends, and each part is read once, for the extremes of each of its columns.
#include "cache/source/brick_ranges.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "proto/vectorised.h"
#include "proto/voxel_dispatch.h"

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

/// In the order of `touched`.
template <class T>
std::vector<ValueRange> ranges_in(const ConstVoxelView& tile, const VoxelBox& region, const BrickBox& touched,
                                  BrickFormat format) {
  using Limits = std::numeric_limits<T>;
  std::vector<ValueRange> ranges(static_cast<std::size_t>(touched.count()));
  std::vector<T> lows(static_cast<std::size_t>(region.shape().x));
  std::vector<T> highs(lows.size());
  VoxelBox part = region;
  for (; part.lo.z < region.hi.z; part.lo.z = part.hi.z) {
    part.hi.z = std::min(next_cut(part.lo.z, format), region.hi.z);
    for (part.lo.y = region.lo.y; part.lo.y < region.hi.y; part.lo.y = part.hi.y) {
      part.hi.y = std::min(next_cut(part.lo.y, format), region.hi.y);
      std::ranges::fill(lows, Limits::has_infinity ? Limits::infinity() : Limits::max());
      std::ranges::fill(highs, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
      widen_columns(tile, part, lows.data(), highs.data());
      (format.touching(part) & touched).for_each([&](BrickCoord at) {
        const VoxelBox own = format.extent(at) & part;
        const auto columns = [&](const std::vector<T>& all) {
          return std::span(all).subspan(own.lo.x - part.lo.x, own.shape().x);
        };
        ranges[touched.index_of(at)].widen({static_cast<float>(std::ranges::min(columns(lows))),
                                            static_cast<float>(std::ranges::max(columns(highs)))});
      });
    }
  }
  return ranges;
}

}  // namespace

std::vector<PastedBrick> brick_ranges(const ConstVoxelView& tile, const VoxelBox& region,
                                      const BrickBox& bricks, BrickFormat format, VoxelType type) {
  const BrickBox touched = format.touching(region) & bricks;
  const std::vector<ValueRange> ranges = with_voxel_type(
      type, [&]<class T>(T /*voxel*/) { return ranges_in<T>(tile, region, touched, format); });
  std::vector<PastedBrick> pasted;
  pasted.reserve(ranges.size());
  touched.for_each([&](BrickCoord at) {
    const ValueRange range = ranges[touched.index_of(at)];
    // A range does not show NaN, -0.0 or what is too small for a float.
    const bool nonzero = range.lo < 0 || range.hi > 0 ||
                         (traits_of(type).kind == 'f' && !all_zero(tile, format.extent(at) & region));
    pasted.push_back({static_cast<std::uint16_t>(bricks.index_of(at)), nonzero, range});
  });
  return pasted;
}

}  // namespace brickcache
