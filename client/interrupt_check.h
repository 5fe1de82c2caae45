// A way out of any call of the library that waits.
#pragma once

#include <chrono>
#include <functional>

namespace brickcache {

/// While it lives, this thread's calls run `check` about every 50 ms, with no lock held. What it throws ends
/// the call, and must not be an `Error`. The connection stays usable. An empty `check` suspends an outer one.
class InterruptCheck {
 public:
  using Clock = std::chrono::steady_clock;

  explicit InterruptCheck(std::function<void()> check);
  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;
  ~InterruptCheck();

  /// Runs this thread's check if it is due, and returns when it is due next.
  static Clock::time_point run_if_due();

 private:
  std::function<void()> check_;
  Clock::time_point due_;
  InterruptCheck* outer_;
};

}  // namespace brickcache
