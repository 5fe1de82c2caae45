#pragma once

#include <limits>

namespace brickcache {

/// The values from `lo` to `hi`, as a sampler sees them: converted to float, with NaN left out.
struct ValueRange {
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  float lo = kInfinity;  ///< The default is empty.
  float hi = -kInfinity;

  /// Also stands for a range that is not known: it may hold anything.
  static constexpr ValueRange all() { return {-kInfinity, kInfinity}; }

  constexpr bool empty() const { return !(lo <= hi); }
  constexpr bool overlaps(ValueRange other) const {
    return !empty() && !other.empty() && lo <= other.hi && other.lo <= hi;
  }
  constexpr void widen(ValueRange other) {
    lo = other.lo < lo ? other.lo : lo;
    hi = other.hi > hi ? other.hi : hi;
  }

  friend constexpr bool operator==(ValueRange, ValueRange) = default;
};

}  // namespace brickcache
