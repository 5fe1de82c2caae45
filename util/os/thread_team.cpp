#include "util/os/thread_team.h"

#include <sched.h>

#include <algorithm>
#include <atomic>

namespace brickcache {

// More would only fight for the memory's bandwidth.
constexpr std::size_t kMaxTeam = 32;

struct ThreadTeam::Loop {
  std::size_t count;
  const std::function<void(std::size_t)>& work;
  std::atomic<std::size_t> next = 0;
  std::size_t called = 0;  // These four are under the team's mutex.
  std::size_t helping = 0;
  std::exception_ptr failure{};
  std::condition_variable left{};

  std::exception_ptr go_through(const std::function<void()>& between) {
    try {
      for (std::size_t index = 0; (index = next++) < count; between()) work(index);
      return nullptr;
    } catch (const std::exception&) {
      next = count;
      return std::current_exception();
    }
  }
};

std::size_t usable_cores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? static_cast<std::size_t>(CPU_COUNT(&cores))
                                                           : CPU_SETSIZE;
}

ThreadTeam::ThreadTeam() : most_helpers_(std::min(usable_cores(), kMaxTeam) - 1) {}

ThreadTeam::~ThreadTeam() {
  std::unique_lock lock(mutex_);
  ending_ = true;
  work_came_.notify_all();
  // One that is still being started adds itself.
  work_came_.wait(lock, [&] { return threads_.size() == helpers_; });
  lock.unlock();
  threads_.clear();
}

/// Each helper that joins calls up to three more, so that nobody spends long on waking the others.
void ThreadTeam::call_helpers(Loop& loop, std::unique_lock<std::mutex>& lock) {
  std::size_t to_start = 0;
  for (int i = 0; i < 3 && loop.called + 1 < loop.count && loop.next < loop.count; ++i, ++loop.called) {
    if (sleeping_ > wakes_) {
      ++wakes_;
      work_came_.notify_one();
    } else if (helpers_ < most_helpers_) {
      ++helpers_;
      ++to_start;
    }
  }
  for (; to_start > 0; --to_start) {
    lock.unlock();
    std::jthread thread;
    try {
      thread = std::jthread(&ThreadTeam::help, this);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the loop gets by with fewer.
    }
    lock.lock();
    threads_.push_back(std::move(thread));
    if (ending_) work_came_.notify_all();
  }
}

void ThreadTeam::help() {
  std::unique_lock lock(mutex_);
  while (!ending_) {
    const auto open = std::ranges::find_if(loops_, [](const Loop* loop) { return loop->next < loop->count; });
    if (open == loops_.end()) {
      ++sleeping_;
      work_came_.wait(lock, [&] { return wakes_ > 0 || ending_; });
      --sleeping_;
      wakes_ -= wakes_ > 0 ? 1 : 0;
      continue;
    }
    Loop& loop = **open;
    ++loop.helping;
    call_helpers(loop, lock);
    lock.unlock();
    const std::exception_ptr failure = loop.go_through([] {});
    lock.lock();
    if (!loop.failure) loop.failure = failure;
    if (--loop.helping == 0) loop.left.notify_one();
  }
}

void ThreadTeam::run(std::size_t count, const std::function<void(std::size_t)>& work,
                     const std::function<void()>& between) {
  if (count < 2) {
    if (count == 1) work(0);
    return;
  }
  Loop loop{count, work};
  std::unique_lock lock(mutex_);
  const auto place = loops_.insert(loops_.end(), &loop);
  call_helpers(loop, lock);
  lock.unlock();
  const auto end_loop = [&] {
    loop.next = count;
    lock.lock();
    loops_.erase(place);
    loop.left.wait(lock, [&] { return loop.helping == 0; });
  };
  std::exception_ptr failure;
  try {
    failure = loop.go_through(between);
  } catch (...) {
    end_loop();
    throw;
  }
  end_loop();
  if (failure || loop.failure) std::rethrow_exception(failure ? failure : loop.failure);
}

}  // namespace brickcache
