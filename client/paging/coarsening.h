// How much coarser than its pixels ask for a view is drawn, so that its bricks fit its quota.
//
// It rises on evidence alone: all of the share is in use, and bricks are still missing. It falls only
// when the view has come to need clearly less than it did on settling, or has more to spend. So a view
// that does not change never goes back and forth.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>

namespace brickcache {

class Coarsening {
 public:
  float factor() const { return std::exp2(static_cast<float>(steps_) / kStepsPerLevel); }

  bool exhausted() const { return steps_ == kMaxSteps; }

  void overflowed() {
    steps_ = std::min(steps_ + 1, kMaxSteps);
    refining_ = false;
    settled_load_.reset();
  }

  /// A complete frame used this many of the bricks that the view may hold.
  void completed(std::size_t used_bricks, std::size_t share_bricks) {
    const double load = static_cast<double>(used_bricks + 1) / static_cast<double>(share_bricks + 1);
    if (!settled_load_) settled_load_ = load;
    refining_ = refining_ || load < kClearlyLess * *settled_load_;
    if (refining_ && steps_ > 0) --steps_;
  }

 private:
  static constexpr float kStepsPerLevel = 4;
  static constexpr int kMaxSteps = 96;
  static constexpr double kClearlyLess = 0.7;

  int steps_ = 0;
  bool refining_ = false;
  std::optional<double> settled_load_;
};

}  // namespace brickcache
