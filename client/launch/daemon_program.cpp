#include "client/launch/daemon_program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "client/interrupt_check.h"
#include "util/os/descriptor.h"
#include "util/text.h"

namespace brickcache {
namespace {

constexpr int kWrongCall = 2;

struct Ended {
  int status = 0;  ///< It tells nothing in a process that ignores SIGCHLD.
  std::string output;
};

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

pid_t spawn(std::vector<std::string> command, std::vector<std::string> variables, const Descriptor& output) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int failure = ::posix_spawn(&pid, command[0].c_str(), &actions, &attributes,
                                    pointers_to(command).data(), pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = failure;
  if (failure != 0) throw_errno("cannot run " + command[0], ErrorCode::disconnected);
  return pid;
}

/// The output is no pipe, which a child that another thread forks would hold open.
Ended run(const DaemonWish& wish, std::vector<std::string> command, const Descriptor& output) {
  const std::string visible = "CUDA_VISIBLE_DEVICES=";
  const bool by_uuid = wish.device.starts_with("GPU-");
  std::vector<std::string> variables;
  for (char** each = environ; *each != nullptr; ++each) {
    if (!by_uuid || !std::string_view(*each).starts_with(visible)) variables.emplace_back(*each);
  }
  if (by_uuid) variables.push_back(visible + wish.device);
  if (!wish.device.empty()) command.push_back("--device=" + (by_uuid ? "cuda" : wish.device));
  command.insert(command.begin(), wish.program);
  const pid_t pid = spawn(std::move(command), std::move(variables), output);
  int status = 0;
  for (; ::waitpid(pid, &status, WNOHANG) == 0; std::this_thread::sleep_for(std::chrono::milliseconds(1)))
    InterruptCheck::run_if_due();
  std::string text(1 << 16, '\0');
  text.resize(
      static_cast<std::size_t>(std::max<ssize_t>(::pread(output.get(), text.data(), text.size(), 0), 0)));
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, std::string(trimmed(text))};
}

std::string after_last(const std::string& text, std::string_view mark) {
  const std::size_t at = text.rfind(mark);
  return at == std::string::npos ? text : text.substr(at + mark.size());
}

}  // namespace

std::string identify_device(const DaemonWish& wish) {
  constexpr std::size_t kUuidLength = 40;
  if (wish.device == "host" || (wish.device.starts_with("GPU-") && wish.device.size() == kUuidLength))
    return wish.device;
  const Descriptor output(::memfd_create("brickcached", MFD_CLOEXEC));
  if (!output) throw_errno("cannot look for a GPU");
  const Ended ended = run(wish, {"--print-device"}, output);
  if (std::string name = after_last(ended.output, "\n"); name == "host" || name.starts_with("GPU-"))
    return name;
  throw Error(ended.status == kWrongCall ? ErrorCode::bad_request : ErrorCode::device,
              after_last(ended.output, " error: "));
}

void start_daemon(const DaemonWish& wish, const std::string& socket, bool is_default_socket) {
  std::vector<std::string> words{"--socket=" + socket, "--detach", "--modest", "--follow-clients"};
  words.insert(words.end(), wish.options.begin(), wish.options.end());
  // The configuration file's port is the first daemon's.
  if (!is_default_socket) words.emplace_back("--http=none");
  const std::string path = socket + ".log";
  ::rename(path.c_str(), (path + ".old").c_str());
  const Descriptor log(::open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!log) throw_errno("cannot write the daemon's log, " + path);
  if (const Ended ended = run(wish, std::move(words), log);
      ended.output.find(": ready at ") == std::string::npos) {
    throw Error(ended.status == kWrongCall ? ErrorCode::bad_request : ErrorCode::disconnected,
                "the daemon did not start:\n" + ended.output);
  }
}

}  // namespace brickcache
