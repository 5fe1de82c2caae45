#include "cache/reader/downsample.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <type_traits>

#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

/// Where there are fewer than eight voxels, each stands equally often, which changes no mean and no mode.
template <class T>
using Group = std::array<T, 8>;

template <class T>
T mean_of(const Group<T>& group) {
  if constexpr (std::is_floating_point_v<T>) {
    double eighths = 0;
    int numbers = 0;
    for (const T value : group) {
      eighths += std::isnan(value) ? 0 : static_cast<double>(value) / 8;
      numbers += std::isnan(value) ? 0 : 1;
    }
    return numbers == 0 ? std::numeric_limits<T>::quiet_NaN() : static_cast<T>(eighths / numbers * 8);
  } else {
    // Eighths and remainders apart, so that no sum overflows.
    using Sum = std::common_type_t<T, int>;
    Sum eighths = 0;
    Sum rest = 4;
    for (const T value : group) {
      eighths += value >> 3;
      rest += value & 7;
    }
    return static_cast<T>(eighths + (rest >> 3));
  }
}

template <class T>
T mean_without(const Group<T>& group, MissingValues missing) {
  long double sum = 0;
  int numbers = 0;
  for (const T value : group) {
    if (missing.contains(static_cast<double>(value)) || std::isnan(static_cast<double>(value))) continue;
    sum += value;
    ++numbers;
  }
  if (numbers == 0) return group[0];
  return static_cast<T>(std::is_floating_point_v<T> ? sum / numbers : std::floor(sum / numbers + 0.5L));
}

template <class Bits>
Bits mode_of(const Group<Bits>& group) {
  Bits best = 0;
  std::ptrdiff_t best_score = 0;
  for (const Bits value : group) {
    const std::ptrdiff_t count = std::ranges::count(group, value);
    if (count > 4) return value;
    if (const std::ptrdiff_t score = 2 * count + (value != 0 ? 1 : 0); score > best_score) {
      best = value;
      best_score = score;
    }
  }
  return best;
}

template <class T, class Reduce>
void reduce_groups(const ConstVoxelView& fine, const VoxelView& coarse, VoxelCoord factor, Reduce reduce) {
  const std::int64_t length = coarse.box.shape().x;
  const std::int64_t last_x = fine.box.shape().x - 1;
  VoxelBox rows = coarse.box;
  rows.hi.x = rows.lo.x + 1;
  rows.for_each([&](VoxelCoord row) {
    const VoxelBox below = VoxelBox{row * factor, row * factor + factor} & fine.box;
    const auto source = [&](std::int64_t z, std::int64_t y) {
      return reinterpret_cast<const T*>(fine.at({z, y, below.lo.x}));
    };
    const T* a = source(below.lo.z, below.lo.y);
    const T* b = source(below.lo.z, below.hi.y - 1);
    const T* c = source(below.hi.z - 1, below.lo.y);
    const T* d = source(below.hi.z - 1, below.hi.y - 1);
    T* out = reinterpret_cast<T*>(coarse.at(row));
    for (std::int64_t x = 0; x < length; ++x) {
      const std::int64_t i = x * factor.x;
      const std::int64_t j = std::min(i + factor.x - 1, last_x);
      out[x] = reduce(Group<T>{a[i], a[j], b[i], b[j], c[i], c[j], d[i], d[j]});
    }
  });
}

template <class T>
using BitsOf =
    std::conditional_t<sizeof(T) == 1, std::uint8_t,
                       std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                          std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>>;

}  // namespace

void downsample(const ConstVoxelView& fine, const VoxelView& coarse, VoxelCoord factor, VoxelType type,
                bool labels, MissingValues missing) {
  with_voxel_type(type, [&]<class T>(T /*voxel*/) {
    if (labels) {
      reduce_groups<BitsOf<T>>(fine, coarse, factor, mode_of<BitsOf<T>>);
    } else if (!std::isnan(missing.first)) {
      reduce_groups<T>(fine, coarse, factor,
                       [&](const Group<T>& group) { return mean_without(group, missing); });
    } else {
      reduce_groups<T>(fine, coarse, factor, [](const Group<T>& group) { return mean_of(group); });
    }
  });
}

}  // namespace brickcache
