// The reader processes. They start when there is work and end when there is none; one that crashes or
// hangs costs its task and nothing else.
#pragma once

#include <sys/types.h>

#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>

#include <functional>
#include <list>
#include <map>

#include "cache/source/reader_protocol.h"
#include "server/channel.h"

namespace brickcache {

class ReaderPool {
 public:
  /// Called later, on the daemon's thread, and only once the reader can no longer write to the arena.
  /// Errors in the outcome name the file.
  using Done = std::function<void(ReaderOutcome)>;

  using Progress = std::function<void(std::uint64_t bytes_left)>;

  /// Tasks other than reading and deriving get a few readers beyond `max_reads`, and never take those.
  ReaderPool(boost::asio::io_context& io, const Descriptor& arena, std::size_t max_reads,
             std::chrono::seconds task_timeout, std::string cache_folder);
  ReaderPool(const ReaderPool&) = delete;
  ReaderPool& operator=(const ReaderPool&) = delete;
  ~ReaderPool();

  /// `progress` hears how much is left of a stream that the task unpacks.
  void run(const ReaderTask& task, Done done, Progress progress = {});

  std::size_t processes() const { return readers_.size(); }
  std::uint64_t lost() const { return lost_; }

 private:
  struct Task {
    Frame frame;
    std::string path;
    std::size_t steps = 0;
    ReaderTask::Kind kind{};
    Done done;
    Progress progress;
  };

  struct Process {
    std::shared_ptr<Channel> channel;
    boost::asio::steady_timer timer;  // For its task, or for its idleness.
    std::optional<Task> task{};
    bool hung = false;
  };

  bool may_start(const Task& task) const;
  void assign_tasks();
  pid_t spawn();
  void on_outcome(pid_t pid, Payload payload);
  void kill_after(pid_t pid, std::chrono::seconds wait);
  void kill(pid_t pid);
  void await_exits();
  void on_exit(pid_t pid, int status);
  static void complete(const Task& task, ReaderOutcome outcome);

  boost::asio::io_context& io_;
  const Descriptor& arena_;
  std::size_t max_readers_;
  std::chrono::seconds task_timeout_;
  std::string cache_folder_;
  boost::asio::signal_set exits_;
  std::map<pid_t, Process> readers_;
  std::vector<pid_t> idle_;  // Most recently used last.
  std::list<Task> queue_;
  std::uint64_t lost_ = 0;
};

}  // namespace brickcache
