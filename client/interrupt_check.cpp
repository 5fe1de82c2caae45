#include "client/interrupt_check.h"

#include <utility>

namespace brickcache {
namespace {

constexpr std::chrono::milliseconds kCheckPeriod{50};

thread_local InterruptCheck* innermost = nullptr;

}  // namespace

InterruptCheck::InterruptCheck(std::function<void()> check)
    : check_(std::move(check)), due_(Clock::now() + kCheckPeriod), outer_(std::exchange(innermost, this)) {}

InterruptCheck::~InterruptCheck() {
  innermost = outer_;
}

InterruptCheck::Clock::time_point InterruptCheck::run_if_due() {
  InterruptCheck* const self = innermost;
  if (self == nullptr || !self->check_) return Clock::time_point::max();
  if (Clock::now() >= self->due_) {
    const InterruptCheck not_within_itself({});
    self->check_();
    self->due_ = Clock::now() + kCheckPeriod;
  }
  return self->due_;
}

}  // namespace brickcache
