// Bounds the memory of arrays that the program has dropped, but that GPU work may still be using.
//
// A loop that never waits for the GPU can run any number of steps ahead of it, and drops an array in each.
// The driver's deferred free is no answer alone: while the stream that frees is busy, the driver goes on
// taking new memory, though earlier frees have long been done. So dropped arrays are kept here, and used
// again. Only those that find no room are left to the driver, and nothing is allocated until it has freed
// them all.
#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "client/pool/pool_view.h"

namespace brickcache {

class DroppedArrays {
 public:
  struct Driver {
    std::function<std::byte*(std::size_t bytes)> allocate;
    std::function<void(std::byte*)> free_now;
    /// The fence that it returns passes once this memory, and all before it, is free.
    std::function<PoolView::SharedFence(std::byte*, const PoolView::Fence& unused)> free_after;
  };

  DroppedArrays(std::size_t limit_bytes, Driver driver)
      : limit_bytes_(limit_bytes), driver_(std::move(driver)) {}
  DroppedArrays(const DroppedArrays&) = delete;
  DroppedArrays& operator=(const DroppedArrays&) = delete;

  /// The GPU must have finished.
  ~DroppedArrays();

  /// Fences pass in the order in which they are given.
  void drop(std::byte* memory, std::size_t bytes, PoolView::SharedFence unused);

  /// Null if the GPU must catch up first. Throws `device` if it never will.
  std::byte* try_allocate(std::size_t bytes);

 private:
  struct Dropped {
    std::byte* memory = nullptr;
    std::size_t bytes = 0;
    PoolView::SharedFence unused;
  };

  std::size_t charge_for(std::size_t bytes) const;

  std::size_t limit_bytes_;
  Driver driver_;
  std::mutex mutex_;
  std::deque<Dropped> kept_;
  std::size_t charged_bytes_ = 0;
  PoolView::SharedFence overflow_freed_;
};

}  // namespace brickcache
