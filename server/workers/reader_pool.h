// The reader processes. One for each core is kept ready, and more are started when those are slow. One
// that crashes or hangs costs its task and nothing else.
#pragma once

#include <sys/types.h>

#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>

#include <functional>
#include <list>
#include <map>

#include "cache/model/memory_plan.h"
#include "cache/model/read_job.h"
#include "cache/reader/protocol.h"
#include "server/process/channel.h"
#include "server/workers/listings.h"
#include "server/workers/quarantine.h"

namespace brickcache {

struct ReaderCounters {
  std::uint64_t running = 0;
  std::uint64_t busy = 0;
  std::uint64_t lost = 0;
  std::uint64_t stuck = 0;
  std::uint64_t waiting_tasks = 0;
};

class ReaderPool {
 public:
  /// Called later, on the daemon's thread, and only once the reader can no longer write to the arena.
  /// Errors in the outcome name the file.
  using Done = std::function<void(ReaderOutcome)>;

  using Progress = std::function<void(std::uint64_t bytes_left)>;

  /// Tasks other than reading and deriving get a few readers beyond the plan's, and never take those.
  ReaderPool(boost::asio::io_context& io, const Descriptor& arena, const MemoryPlan& plan,
             std::chrono::seconds task_timeout, CacheFolder cache);
  ReaderPool(const ReaderPool&) = delete;
  ReaderPool& operator=(const ReaderPool&) = delete;
  ~ReaderPool();

  /// Runs the daemon's loop until the first readers have started, or have failed to.
  void wait_until_ready();

  /// `progress` hears how much is left of a stream that the task unpacks.
  void run(const ReaderTask& task, Done done, Progress progress = {}, std::optional<ClientId> owner = {});

  /// The client's waiting tasks end as `cancelled`. Those that run go on until their readers are needed.
  void abandon(ClientId owner);

  /// Call it before a task that a client asks for. Throws `over_limit` if too many are waiting.
  void require_room() const;

  ReaderCounters counters() const;

 private:
  struct Task {
    Frame frame;
    Quarantine::Subject subject;
    std::size_t kind = 0;  // Its order's place among the orders.
    bool writes_arena = false;
    bool scheduled = false;  // The policy limits how many of these there are.
    Done done;
    Progress progress;
    std::optional<ClientId> owner;
    std::optional<Fingerprint> opens;  // The volume, unless it needs none of its files or takes a first look.
    bool abandoned = false;
  };

  struct Process {
    std::shared_ptr<Channel> channel;
    boost::asio::steady_timer timer;  // For its task, or for its idleness.
    std::optional<Task> task{};
    TimePoint busy_since{};
    std::string path{};  // Of its last task.
    bool ready = false;
    bool hung = false;
    bool stuck = false;  // It has outlived SIGKILL, in a system call that cannot be interrupted.
  };

  std::optional<ReaderOutcome> verdict(const Task& task, TimePoint now) const;
  void start(Task task);
  void refuse_later(Task task, ReaderOutcome outcome);
  void on_timer(pid_t pid);
  void lose_task(Process& process, const std::string& cause);
  void assign_tasks();
  void end_an_abandoned_task();
  pid_t spawn();
  void on_outcome(pid_t pid, Payload payload);
  void wake_after(pid_t pid, std::chrono::seconds wait);
  void kill(pid_t pid);
  void await_exits();
  void on_exit(pid_t pid, int status);
  void complete(const Task& task, ReaderOutcome outcome);

  boost::asio::io_context& io_;
  const Descriptor& arena_;
  std::size_t kept_readers_;
  std::size_t max_reads_;
  std::uint64_t decoding_bytes_;
  std::chrono::seconds task_timeout_;
  CacheFolder cache_;
  boost::asio::signal_set exits_;
  std::map<pid_t, Process> readers_;
  std::vector<pid_t> idle_;  // Most recently used last.
  std::list<Task> scheduled_;
  std::list<Task> others_;
  boost::asio::steady_timer patience_;  // For when a running one of the others will count as slow.
  Quarantine quarantine_;
  Listings listings_;
  std::map<std::string, TimePoint> logged_;  // When each file's damage last was.
  std::uint64_t lost_ = 0;
};

}  // namespace brickcache
