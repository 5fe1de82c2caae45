#include "server/reader_pool.h"

#include <fcntl.h>
#include <spawn.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <cstring>

namespace brickcache {
namespace {

// An idle reader keeps its files open, deleted ones too.
constexpr std::chrono::seconds kIdleLifetime{30};

constexpr std::size_t kReadersForOpens = 4;

/// A copy whose number cannot be one that the child's descriptors are moved to.
Descriptor copy_above_reserved(int fd) {
  Descriptor copy(::fcntl(fd, F_DUPFD_CLOEXEC, kReaderArena + 1));
  if (!copy) throw_errno("cannot start a reader");
  return copy;
}

/// By exec, because a CUDA context does not survive a fork; and of this very program, so that an upgrade
/// on disk cannot pair a daemon with readers of another version.
pid_t start_reader(const Descriptor& socket, const Descriptor& arena, std::string cache_folder) {
  const Descriptor socket_copy = copy_above_reserved(socket.get());
  const Descriptor arena_copy = copy_above_reserved(arena.get());
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  posix_spawn_file_actions_adddup2(&actions, socket_copy.get(), kReaderSocket);
  posix_spawn_file_actions_adddup2(&actions, arena_copy.get(), kReaderArena);
  posix_spawn_file_actions_addclosefrom_np(&actions, kReaderArena + 1);
  // Its own process group keeps a terminal's Ctrl-C for the daemon, which then ends it.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::string name = "brickcached";
  std::string argument = kReaderArgument;
  const std::array<char*, 4> arguments{name.data(), argument.data(), cache_folder.data(), nullptr};
  pid_t pid = 0;
  const int failure = ::posix_spawn(&pid, "/proc/self/exe", &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = failure;
  if (failure != 0) throw_errno("cannot start a reader");
  return pid;
}

ReaderOutcome failure(const Error& error, bool crashed) {
  ReaderOutcome outcome;
  outcome.result = {{}, std::make_shared<Error>(error), crashed};
  return outcome;
}

}  // namespace

ReaderPool::ReaderPool(boost::asio::io_context& io, const Descriptor& arena, std::size_t max_reads,
                       std::chrono::seconds task_timeout, std::string cache_folder)
    : io_(io),
      arena_(arena),
      max_readers_(max_reads + kReadersForOpens),
      task_timeout_(task_timeout),
      cache_folder_(std::move(cache_folder)),
      exits_(io, SIGCHLD) {
  await_exits();
}

ReaderPool::~ReaderPool() {
  for (const auto& [pid, process] : readers_) ::kill(pid, SIGKILL);
  for (const auto& [pid, process] : readers_) TEMP_FAILURE_RETRY(::waitpid(pid, nullptr, 0));
}

void ReaderPool::run(const ReaderTask& task, Done done, Progress progress) {
  queue_.push_back({encode_task(task), shown_path(task.source.spec.path), task.steps.size(), task.kind,
                    std::move(done), std::move(progress)});
  assign_tasks();
}

/// One file is opened by one reader at a time, so that retrying a file that hangs costs no more readers.
bool ReaderPool::may_start(const Task& task) const {
  const auto scheduled = [](const Task& each) {
    return each.kind == ReaderTask::Kind::read || each.kind == ReaderTask::Kind::derive;
  };
  if (scheduled(task)) return true;
  std::size_t others = 0;
  for (const auto& [pid, process] : readers_) {
    if (!process.task || scheduled(*process.task)) continue;
    if (process.task->kind == task.kind && process.task->path == task.path) return false;
    ++others;
  }
  return others < kReadersForOpens;
}

void ReaderPool::assign_tasks() {
  for (auto next = queue_.begin();
       next != queue_.end() && (!idle_.empty() || readers_.size() < max_readers_);) {
    if (!may_start(*next)) {
      ++next;
      continue;
    }
    Task task = std::move(*next);
    next = queue_.erase(next);
    try {
      if (idle_.empty()) idle_.push_back(spawn());
    } catch (const Error& error) {
      boost::asio::post(io_, [task = std::move(task), error] { complete(task, failure(error, false)); });
      continue;
    }
    const pid_t pid = idle_.back();
    idle_.pop_back();
    Process& process = readers_.at(pid);
    process.channel->send(std::move(task.frame));
    process.task = std::move(task);
    kill_after(pid, task_timeout_);
  }
}

pid_t ReaderPool::spawn() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot start a reader");
  Descriptor ours(ends[0]);
  const pid_t pid = start_reader(Descriptor(ends[1]), arena_, cache_folder_);
  const auto channel = std::make_shared<Channel>(io_, std::move(ours));
  readers_.emplace(pid, Process{channel, boost::asio::steady_timer(io_)});
  channel->start({.frame = [this, pid](Payload payload) { on_outcome(pid, payload); },
                  .drained = [] {},
                  .broken = [this, pid](const Error& /*error*/) { kill(pid); },
                  .closed = [this, pid] { kill(pid); }});
  return pid;
}

void ReaderPool::on_outcome(pid_t pid, Payload payload) {
  Process& process = readers_.at(pid);
  ReaderOutcome outcome = decode_outcome(payload);
  if (const auto& task = process.task; task && outcome.unfinished) {
    kill_after(pid, task_timeout_);
    if (task->progress) task->progress(outcome.bytes);
    return;
  }
  if (!process.task || (!outcome.result.error &&
                        (outcome.result.steps.size() != process.task->steps ||
                         outcome.info.has_value() != (process.task->kind == ReaderTask::Kind::open)))) {
    throw Error(ErrorCode::protocol, "a reader's outcome does not match its task");
  }
  const Task task = std::move(*process.task);
  process.task.reset();
  idle_.push_back(pid);
  kill_after(pid, kIdleLifetime);
  assign_tasks();
  complete(task, std::move(outcome));
}

void ReaderPool::complete(const Task& task, ReaderOutcome outcome) {
  const auto name_file = [&](SharedError& error) {
    if (error) error = std::make_shared<Error>(error->code(), task.path + ": " + error->what());
  };
  name_file(outcome.result.error);
  for (StepResult& step : outcome.result.steps) {
    for (Damage& damage : step.damage) name_file(damage.error);
  }
  task.done(std::move(outcome));
}

void ReaderPool::kill_after(pid_t pid, std::chrono::seconds wait) {
  boost::asio::steady_timer& timer = readers_.at(pid).timer;
  timer.expires_after(wait);
  timer.async_wait([this, pid](boost::system::error_code cancelled) {
    const auto found = cancelled ? readers_.end() : readers_.find(pid);
    // The timer may have been set again after it fired.
    if (found == readers_.end() || found->second.timer.expiry() > std::chrono::steady_clock::now()) return;
    found->second.hung = true;
    kill(pid);
  });
}

/// Its task stays open until it has been reaped: until then it may still write.
void ReaderPool::kill(pid_t pid) {
  readers_.at(pid).channel->close();
  std::erase(idle_, pid);
  ::kill(pid, SIGKILL);
}

void ReaderPool::await_exits() {
  exits_.async_wait([this](boost::system::error_code cancelled, int /*signal*/) {
    if (cancelled) return;
    await_exits();
    int status = 0;
    for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (readers_.contains(pid)) on_exit(pid, status);
    }
  });
}

void ReaderPool::on_exit(pid_t pid, int status) {
  const Process process = std::move(readers_.at(pid));
  readers_.erase(pid);
  std::erase(idle_, pid);
  process.channel->close();
  // The opens that waited behind a hung one would only hang in their turn.
  std::vector<Task> failed;
  if (process.task) failed.push_back(*process.task);
  if (process.hung && !failed.empty() && failed[0].kind == ReaderTask::Kind::open) {
    queue_.remove_if([&](const Task& task) {
      if (task.kind != failed[0].kind || task.path != failed[0].path) return false;
      failed.push_back(task);
      return true;
    });
  }
  assign_tasks();
  if (failed.empty()) return;
  ++lost_;
  const std::string cause =
      process.hung ? fmt::format("reading it took more than {} s (see --read-timeout)", task_timeout_.count())
      : WIFSIGNALED(status) ? fmt::format("it crashed its reader ({})", ::strsignal(WTERMSIG(status)))
                            : fmt::format("its reader exited with status {}", WEXITSTATUS(status));
  spdlog::warn("{:?}: {}", failed[0].path, cause);
  for (const Task& task : failed) complete(task, failure({ErrorCode::unreadable, cause}, !process.hung));
}

}  // namespace brickcache
