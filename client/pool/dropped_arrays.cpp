#include "client/pool/dropped_arrays.h"

#include <algorithm>

namespace brickcache {

DroppedArrays::~DroppedArrays() {
  for (const Dropped& each : kept_) driver_.free_now(each.memory);
}

/// Tiny arrays would pile up fences without end.
std::size_t DroppedArrays::charge_for(std::size_t bytes) const {
  constexpr std::size_t kMaxArrays = 4096;
  return std::max(bytes, limit_bytes_ / kMaxArrays);
}

void DroppedArrays::drop(std::byte* memory, std::size_t bytes, PoolView::SharedFence unused) {
  const std::scoped_lock lock(mutex_);
  if (charged_bytes_ + charge_for(bytes) > limit_bytes_) {
    overflow_freed_ = driver_.free_after(memory, *unused);
    return;
  }
  kept_.push_back({memory, bytes, std::move(unused)});
  charged_bytes_ += charge_for(bytes);
}

std::byte* DroppedArrays::try_allocate(std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  while (!kept_.empty() && kept_.front().unused->passed()) {
    const Dropped oldest = std::move(kept_.front());
    kept_.pop_front();
    charged_bytes_ -= charge_for(oldest.bytes);
    if (oldest.bytes == bytes) return oldest.memory;
    driver_.free_now(oldest.memory);
  }
  if (overflow_freed_ && overflow_freed_->passed()) overflow_freed_.reset();
  if (!overflow_freed_) return driver_.allocate(bytes);
  overflow_freed_->require_reachable();
  return nullptr;
}

}  // namespace brickcache
