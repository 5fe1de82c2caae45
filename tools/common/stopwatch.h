#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

namespace brickcache {

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

template <class Work>
double seconds_for(Work work) {
  const Stopwatch watch;
  work();
  return watch.seconds();
}

/// Interpolated between the two nearest values. 0.5 is the median.
inline double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - std::floor(place));
}

}  // namespace brickcache
