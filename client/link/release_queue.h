// Holds leases back until the GPU work that reads them has finished.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "client/pool/pool_view.h"

namespace brickcache {

/// What is still waiting when it is destroyed is never released.
class ReleaseQueue {
 public:
  using Leases = std::vector<std::uint64_t>;

  /// `release` is called on the queue's own thread.
  explicit ReleaseQueue(std::function<void(const Leases&)> release) : release_(std::move(release)) {}

  void add(PoolView::SharedFence fence, Leases leases);

  /// Until as many more have been released as are waiting now.
  void await(std::chrono::steady_clock::time_point deadline);

 private:
  struct Entry {
    PoolView::SharedFence fence;
    Leases leases;
  };

  void watch(const std::stop_token& stop);

  std::function<void(const Leases&)> release_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::list<Entry> added_;
  std::uint64_t ever_added_ = 0;
  std::uint64_t ever_released_ = 0;
  std::condition_variable released_;
  std::jthread thread_;  // Started by the first `add`.
};

}  // namespace brickcache
