#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace brickcache {

/// Calls `work(i)` for each i below `count`, on all cores. Passes an exception on.
template <class Work>
void parallel_for(std::size_t count, Work work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> threads(std::max(1U, std::thread::hardware_concurrency()));
  for (auto& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (std::size_t i = next++; i < count; i = next++) work(i);
    });
  }
  for (auto& thread : threads) thread.get();
}

}  // namespace brickcache
