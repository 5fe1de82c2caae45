// What the daemon measures of itself, beside the policy's counters.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>

#include "cache/policy/counters.h"

namespace brickcache {

using Seconds = std::chrono::duration<double>;

struct Histogram {
  static constexpr std::array kBoundsSeconds{1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01,
                                             0.03, 0.1,  0.3,  1.0,  3.0,  10.0, 30.0};

  void add(Seconds time, std::uint64_t times = 1) {
    counts[std::ranges::lower_bound(kBoundsSeconds, time.count()) - kBoundsSeconds.begin()] += times;
    sum_seconds += time.count() * static_cast<double>(times);
  }

  std::array<std::uint64_t, kBoundsSeconds.size() + 1> counts{};  ///< Up to each bound, and past the last.
  double sum_seconds = 0;
};

struct Measures {
  std::array<std::uint64_t, kErrorCodes> errors{};  ///< As clients were told them.
  Histogram grants;
  Histogram opens;
  Histogram reads;
  Histogram uploads;

  void count(const Error& error) {
    // A reader's code has not been checked.
    const auto code = static_cast<std::size_t>(error.code());
    ++errors[code < kErrorCodes ? code : 0];
  }
};

}  // namespace brickcache
