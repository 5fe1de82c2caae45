#include "client/link/release_queue.h"

#include <algorithm>
#include <chrono>

namespace brickcache {
namespace {

constexpr std::chrono::microseconds kShortestPause{20};
constexpr std::chrono::microseconds kLongestPause{1000};

}  // namespace

void ReleaseQueue::add(PoolView::SharedFence fence, Leases leases) {
  const std::scoped_lock lock(mutex_);
  added_.push_back({std::move(fence), std::move(leases)});
  ++ever_added_;
  if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  wake_.notify_one();
}

void ReleaseQueue::await(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(mutex_);
  released_.wait_until(lock, deadline, [this, goal = ever_added_] { return ever_released_ >= goal; });
}

// It polls. Waiting for one event would hold up the leases of every other stream, and a host function in
// the stream would stall the client's next kernel.
void ReleaseQueue::watch(const std::stop_token& stop) {
  std::list<Entry> waiting;
  auto pause = kShortestPause;
  while (!stop.stop_requested()) {
    {
      std::unique_lock lock(mutex_);
      const auto has_news = [&] { return !added_.empty(); };
      const bool news =
          waiting.empty() ? wake_.wait(lock, stop, has_news) : wake_.wait_for(lock, stop, pause, has_news);
      pause = news ? kShortestPause : std::min(2 * pause, kLongestPause);
      waiting.splice(waiting.end(), added_);
    }
    Leases finished;
    const std::size_t passed = waiting.remove_if([&](const Entry& entry) {
      if (!entry.fence->passed()) return false;
      finished.insert(finished.end(), entry.leases.begin(), entry.leases.end());
      return true;
    });
    if (passed == 0) continue;
    release_(finished);
    const std::scoped_lock lock(mutex_);
    ever_released_ += passed;
    released_.notify_all();
  }
}

}  // namespace brickcache
