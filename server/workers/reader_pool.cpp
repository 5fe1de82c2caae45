#include "server/workers/reader_pool.h"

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
#include <thread>

#include "cache/policy/tiers/reader_shares.h"
#include "util/text.h"

namespace brickcache {
namespace {

// Of a reader beyond those that are kept.
constexpr std::chrono::seconds kIdleLifetime{30};

// Opens, previews and surveys have a few readers. One that is slow makes way for another, up to a point.
constexpr std::size_t kReadersForOpens = 4;
constexpr std::size_t kReadersForSlowOpens = 16;
constexpr std::chrono::milliseconds kSlowOpen{500};
constexpr std::size_t kMaxWaitingOpens = 8192;

constexpr std::chrono::seconds kTimeToStart{5};
constexpr std::chrono::seconds kTimeToDie{2};
constexpr std::chrono::seconds kLogPause{60};

ReaderOutcome unwanted() {
  return ReaderOutcome::failure({ErrorCode::cancelled, "its client has gone"});
}

/// A copy whose number cannot be one that the child's descriptors are moved to.
Descriptor copy_above_reserved(int fd) {
  Descriptor copy(::fcntl(fd, F_DUPFD_CLOEXEC, kReaderArena + 1));
  if (!copy) throw_errno("cannot start a reader");
  return copy;
}

/// By exec, because a CUDA context does not survive a fork; and of this very program, so that an upgrade
/// on disk cannot pair a daemon with readers of another version.
pid_t start_reader(const Descriptor& socket, const Descriptor& arena, const CacheFolder& cache,
                   std::uint64_t decoding_bytes, std::size_t readers) {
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
  std::string cache_folder = cache.path;
  std::string cache_bytes = std::to_string(cache.limit_bytes);
  std::string largest_chunk = std::to_string(decoding_bytes);
  std::string daemon = std::to_string(::getpid());
  std::string reader_count = std::to_string(readers);
  const std::array<char*, 8> arguments{
      name.data(),          argument.data(), cache_folder.data(), cache_bytes.data(),
      largest_chunk.data(), daemon.data(),   reader_count.data(), nullptr};
  // Or the first task would wait while thousands of symbols are looked up.
  std::string bind_now = "LD_BIND_NOW=1";
  std::vector<char*> variables{bind_now.data()};
  for (char** each = environ; *each != nullptr; ++each) variables.push_back(*each);
  variables.push_back(nullptr);
  pid_t pid = 0;
  const int failure =
      ::posix_spawn(&pid, "/proc/self/exe", &actions, &attributes, arguments.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = failure;
  if (failure != 0) throw_errno("cannot start a reader");
  return pid;
}

}  // namespace

ReaderPool::ReaderPool(boost::asio::io_context& io, const Descriptor& arena, const MemoryPlan& plan,
                       std::chrono::seconds task_timeout, CacheFolder cache)
    : io_(io),
      arena_(arena),
      kept_readers_(plan.readers),
      max_reads_(ReaderShares::most_jobs(plan) + plan.derivers()),
      decoding_bytes_(plan.decoding_bytes),
      task_timeout_(task_timeout),
      cache_(std::move(cache)),
      exits_(io, SIGCHLD),
      patience_(io),
      listings_(plan.decoding_bytes / 8) {
  await_exits();
  try {
    while (readers_.size() < kept_readers_) idle_.push_back(spawn());
  } catch (const Error& error) {
    spdlog::warn("{}. It is tried again when there is something to read", error.what());
  }
}

void ReaderPool::wait_until_ready() {
  const TimePoint deadline = std::chrono::steady_clock::now() + kTimeToStart;
  while (!std::ranges::all_of(readers_, [](const auto& each) { return each.second.ready; }) &&
         io_.run_one_until(deadline) > 0) {
  }
}

ReaderPool::~ReaderPool() {
  for (const auto& [pid, process] : readers_) ::kill(pid, SIGKILL);
  const TimePoint deadline = std::chrono::steady_clock::now() + kTimeToDie;
  for (const auto& [pid, process] : readers_) {
    while (::waitpid(pid, nullptr, WNOHANG) == 0 && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void ReaderPool::require_room() const {
  if (others_.size() < kMaxWaitingOpens) return;
  throw Error(ErrorCode::over_limit,
              fmt::format("all clients together may have {} opens and previews waiting", kMaxWaitingOpens));
}

ReaderCounters ReaderPool::counters() const {
  const auto stuck = std::ranges::count_if(readers_, [](const auto& each) { return each.second.stuck; });
  return {readers_.size(), readers_.size() - idle_.size(), lost_, static_cast<std::uint64_t>(stuck),
          others_.size()};
}

void ReaderPool::run(const ReaderTask& task, Done done, Progress progress, std::optional<ClientId> owner) {
  const bool reads = std::holds_alternative<ReaderTask::Read>(task.order);
  Task queued{encode_task(task),
              Quarantine::Subject(task),
              task.order.index(),
              reads,
              reads || std::holds_alternative<ReaderTask::Derive>(task.order),
              std::move(done),
              std::move(progress),
              owner,
              {}};
  if (!task.derived && task.source.fingerprint != Fingerprint()) queued.opens = task.source.fingerprint;
  (queued.scheduled ? scheduled_ : others_).push_back(std::move(queued));
  assign_tasks();
}

void ReaderPool::abandon(ClientId owner) {
  others_.remove_if([&](const Task& task) {
    if (task.owner != owner) return false;
    refuse_later(task, unwanted());
    return true;
  });
  for (auto& [pid, process] : readers_) {
    if (auto& task = process.task; task && task->owner == owner) task->abandoned = true;
  }
  assign_tasks();
}

void ReaderPool::end_an_abandoned_task() {
  for (const auto& [pid, process] : readers_) {
    if (const auto& task = process.task; !task || !task->abandoned) continue;
    if (!process.channel->closed()) kill(pid);
    return;
  }
}

std::optional<ReaderOutcome> ReaderPool::verdict(const Task& task, TimePoint now) const {
  for (const auto& [pid, process] : readers_) {
    if (!process.stuck || process.path != task.subject.path) continue;
    return ReaderOutcome::failure(
        {ErrorCode::unreadable, "a reader is stuck in it: its file system does not answer"});
  }
  return quarantine_.verdict(task.subject, now);
}

void ReaderPool::refuse_later(Task task, ReaderOutcome outcome) {
  boost::asio::post(
      io_, [this, task = std::move(task), outcome = std::move(outcome)] { complete(task, outcome); });
}

void ReaderPool::assign_tasks() {
  const TimePoint now = std::chrono::steady_clock::now();
  std::size_t reads = 0;
  std::size_t quick = 0;
  std::vector<std::pair<std::size_t, std::string>> running;
  for (const auto& [pid, process] : readers_) {
    if (!process.task || process.stuck) continue;
    if (process.task->scheduled) {
      ++reads;
    } else {
      quick += now - process.busy_since < kSlowOpen ? 1 : 0;
      running.emplace_back(process.task->kind, process.path);
    }
  }
  for (; !scheduled_.empty() && reads < max_reads_; scheduled_.pop_front()) {
    auto refusal = verdict(scheduled_.front(), now);
    reads += refusal ? 0 : 1;
    refusal ? refuse_later(std::move(scheduled_.front()), std::move(*refusal))
            : start(std::move(scheduled_.front()));
  }
  for (auto next = others_.begin(); next != others_.end() && running.size() < kReadersForSlowOpens;) {
    // One file is opened by one reader at a time, so that retrying a file that hangs costs no more readers.
    if (std::ranges::any_of(running, [&](const auto& each) {
          return each.first == next->kind && each.second == next->subject.path;
        })) {
      ++next;
      continue;
    }
    if (auto refusal = verdict(*next, now)) {
      refuse_later(std::move(*next), std::move(*refusal));
    } else if (quick++ < kReadersForOpens) {
      running.emplace_back(next->kind, next->subject.path);
      start(std::move(*next));
    } else {
      patience_.expires_after(kSlowOpen / 4);
      patience_.async_wait([this](boost::system::error_code cancelled) {
        if (!cancelled) assign_tasks();
      });
      return;
    }
    next = others_.erase(next);
  }
  if (!others_.empty() && running.size() >= kReadersForSlowOpens) end_an_abandoned_task();
}

void ReaderPool::start(Task task) {
  try {
    if (idle_.empty()) idle_.push_back(spawn());
  } catch (const Error& error) {
    return refuse_later(std::move(task), ReaderOutcome::failure(error));
  }
  // One that has the file open, or else the one whose caches are warmest.
  pid_t pid = idle_.back();
  for (const pid_t each : idle_) pid = readers_.at(each).path == task.subject.path ? each : pid;
  std::erase(idle_, pid);
  Process& process = readers_.at(pid);
  if (const Frame* listing = task.opens ? listings_.message_for(*task.opens, pid) : nullptr)
    process.channel->send(*listing);
  process.channel->send(std::move(task.frame));
  process.path = task.subject.path;
  process.task = std::move(task);
  process.busy_since = std::chrono::steady_clock::now();
  wake_after(pid, task_timeout_);
}

pid_t ReaderPool::spawn() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot start a reader");
  const Descriptor theirs(ends[1]);
  const auto channel = std::make_shared<Channel>(io_, Descriptor(ends[0]));
  const pid_t pid = start_reader(theirs, arena_, cache_, decoding_bytes_, kept_readers_);
  readers_.emplace(pid, Process{channel, boost::asio::steady_timer(io_)});
  channel->start({.frame = [this, pid](Payload payload) { on_outcome(pid, payload); },
                  .drained = [] {},
                  .broken = [this, pid](const Error& /*error*/) { kill(pid); },
                  .closed = [this, pid] { kill(pid); }});
  return pid;
}

void ReaderPool::on_outcome(pid_t pid, Payload payload) {
  Process& process = readers_.at(pid);
  if (!std::exchange(process.ready, true)) return;
  ReaderOutcome outcome = decode_outcome(payload);
  const auto* unfinished = std::get_if<ReaderOutcome::Unfinished>(&outcome.body);
  if (const auto& task = process.task; task && unfinished != nullptr) {
    wake_after(pid, task_timeout_);
    if (task->progress) task->progress(unfinished->bytes_left);
    return;
  }
  const auto* steps = std::get_if<ReaderOutcome::Steps>(&outcome.body);
  if (!process.task || (!outcome.error() && outcome.body.index() != process.task->kind) ||
      (steps != nullptr && steps->size() != process.task->subject.tiles.size())) {
    throw Error(ErrorCode::protocol, "a reader's outcome does not match its task");
  }
  if (const auto* volume = std::get_if<ReaderOutcome::Described>(&outcome.body);
      volume != nullptr && !volume->listing.empty())
    listings_.keep(volume->fingerprint, volume->listing, pid);
  const Task task = std::move(*process.task);
  process.task.reset();
  idle_.push_back(pid);
  wake_after(pid, kIdleLifetime);
  assign_tasks();
  complete(task, std::move(outcome));
}

void ReaderPool::complete(const Task& task, ReaderOutcome outcome) {
  const std::string& path = task.subject.path;
  auto* failed = std::get_if<ReaderOutcome::Failed>(&outcome.body);
  const auto name_file = [&](SharedError& error) {
    // A failed open is the caller's business, and a changed file or a lost chunk mends itself.
    const bool lasting = error->code() != ErrorCode::changed && error->code() != ErrorCode::not_found;
    if (lasting && task.scheduled && (failed == nullptr || !failed->crashed)) {
      const TimePoint now = std::chrono::steady_clock::now();
      std::erase_if(logged_, [&](const auto& each) { return now - each.second > kLogPause; });
      // Further lines are for the caller alone.
      if (logged_.emplace(path, now).second)
        spdlog::warn("bricks of {:?} fail: {:?}. Once that is mended, clients can ask again", path,
                     split_at(error->what(), '\n')[0]);
    }
    error = std::make_shared<Error>(error->code(), path + ": " + error->what());
  };
  if (failed != nullptr) name_file(failed->error);
  if (auto* steps = std::get_if<ReaderOutcome::Steps>(&outcome.body)) {
    for (StepResult& step : *steps) {
      for (Damage& damage : step.damage) name_file(damage.error);
    }
  }
  task.done(std::move(outcome));
}

void ReaderPool::wake_after(pid_t pid, std::chrono::seconds wait) {
  boost::asio::steady_timer& timer = readers_.at(pid).timer;
  timer.expires_after(wait);
  timer.async_wait([this, pid](boost::system::error_code cancelled) {
    const auto found = cancelled ? readers_.end() : readers_.find(pid);
    // The timer may have been set again after it fired.
    if (found != readers_.end() && found->second.timer.expiry() <= std::chrono::steady_clock::now())
      on_timer(pid);
  });
}

void ReaderPool::on_timer(pid_t pid) {
  Process& process = readers_.at(pid);
  if (!process.channel->closed()) {
    const auto live =
        std::ranges::count_if(readers_, [](const auto& each) { return !each.second.channel->closed(); });
    if (!process.task && std::cmp_less_equal(live, kept_readers_)) return;
    process.hung = true;
    return kill(pid);
  }
  process.stuck = true;
  spdlog::error(
      "reader {} outlives SIGKILL in {:?}: check that file system. The file is refused until the reader has "
      "ended",
      pid, process.path);
  // Only a read can still write to the arena, from the system call that it is in.
  if (process.task && !process.task->writes_arena) lose_task(process, "its file system does not answer");
  assign_tasks();
}

void ReaderPool::kill(pid_t pid) {
  readers_.at(pid).channel->close();
  std::erase(idle_, pid);
  ::kill(pid, SIGKILL);
  wake_after(pid, kTimeToDie);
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
  Process process = std::move(readers_.at(pid));
  readers_.erase(pid);
  std::erase(idle_, pid);
  process.channel->close();
  lose_task(process,
            process.hung
                ? fmt::format("reading it took more than {} s (see --read-timeout)", task_timeout_.count())
            : WIFSIGNALED(status) ? fmt::format("it crashed its reader ({})", ::strsignal(WTERMSIG(status)))
            : WEXITSTATUS(status) == kReaderOutOfMemory
                ? "its reader ran out of memory"
                : fmt::format("its reader exited with status {}", WEXITSTATUS(status)));
  assign_tasks();
}

void ReaderPool::lose_task(Process& process, const std::string& cause) {
  if (!process.task) return;
  Task task = std::move(*process.task);
  process.task.reset();
  if (task.abandoned && !process.hung) return refuse_later(std::move(task), unwanted());
  ++lost_;
  quarantine_.note_loss(task.subject, !process.hung, std::chrono::steady_clock::now());
  spdlog::warn("{:?}: {}. If that goes on, check the file, its storage and the memory limit", process.path,
               cause);
  const ReaderOutcome result = ReaderOutcome::failure({ErrorCode::unreadable, cause}, !process.hung);
  // Opens and previews that waited behind a hung one would only hang in their turn.
  if (process.hung && task.owner) {
    others_.remove_if([&](const Task& other) {
      if (other.kind != task.kind || other.subject.path != process.path) return false;
      refuse_later(other, result);
      return true;
    });
  }
  refuse_later(std::move(task), result);
}

}  // namespace brickcache
