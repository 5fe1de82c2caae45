// Threads that help callers through their loops.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

namespace brickcache {

/// Any number of threads may use it at once. Helpers are started as they are first needed, up to one for
/// each core but the caller's.
class ThreadTeam {
 public:
  ThreadTeam();
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;
  ~ThreadTeam();

  /// Calls `work` for each index below `count`, on this thread and any helpers that are free. If one call
  /// throws, no more are begun, and that is thrown here once the others have ended. So is what `between`
  /// throws, which this thread calls between two of its own.
  void run(std::size_t count, const std::function<void(std::size_t)>& work,
           const std::function<void()>& between);

  /// The same for short calls, of which a thread takes `in_task` at a time.
  template <class Visit>
  void for_each(std::size_t count, std::size_t in_task, Visit visit) {
    run((count + in_task - 1) / in_task,
        [&](std::size_t task) {
          for (std::size_t i = task * in_task; i < std::min((task + 1) * in_task, count); ++i) visit(i);
        },
        [] {});
  }

  std::size_t size() const { return most_helpers_ + 1; }

 private:
  struct Loop;

  void call_helpers(Loop& loop, std::unique_lock<std::mutex>& lock);
  void help();

  std::size_t most_helpers_;
  std::mutex mutex_;
  std::condition_variable work_came_;
  std::list<Loop*> loops_;
  std::size_t sleeping_ = 0;
  std::size_t wakes_ = 0;  // That are owed to sleeping helpers.
  std::size_t helpers_ = 0;
  bool ending_ = false;
  std::vector<std::jthread> threads_;
};

/// That this process may run on.
std::size_t usable_cores();

}  // namespace brickcache
