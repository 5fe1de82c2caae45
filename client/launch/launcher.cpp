#include "client/launch/launcher.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <thread>

#include "client/interrupt_check.h"
#include "client/launch/daemon_program.h"
#include "client/link/daemon_link.h"
#include "util/os/unix_socket.h"

namespace brickcache {
namespace {

constexpr std::chrono::seconds kTimeToStart{120};

/// It does not wait for another holder.
class FileLock {
 public:
  explicit FileLock(const std::string& path)
      : file_(::open(path.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)) {
    held_ = file_ && ::flock(file_.get(), LOCK_EX | LOCK_NB) == 0;
    if (!held_ && errno != EWOULDBLOCK) throw_errno("cannot start a daemon: " + path);
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  // A child that another thread forks would keep it otherwise.
  ~FileLock() { ::flock(file_.get(), LOCK_UN); }

  bool held() const { return held_; }

 private:
  Descriptor file_;
  bool held_ = false;
};

/// None if no daemon is there. One that is there and says nothing is an error.
std::optional<Client> connect_if_running(const std::string& socket) {
  try {
    return Client(socket);
  } catch (const SilentDaemon&) {
    throw;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::disconnected) throw;
    return std::nullopt;
  }
}

struct Found {
  std::optional<Client> client;
  std::string socket;  ///< Where it is, or is to be started.
};

/// `device` is what `identify_device` makes of the wish.
Found find_daemon(const DaemonWish& wish, const std::string& device, const std::string& default_socket) {
  if (!wish.socket.empty()) {
    std::optional<Client> client = connect_if_running(wish.socket);
    if (client && !wish.device.empty() && device_name_of(*client) != device) {
      throw Error(ErrorCode::device, fmt::format("the daemon at {} is on {}, not on {}", wish.socket,
                                                 device_name_of(*client), wish.device));
    }
    return {std::move(client), wish.socket};
  }
  const std::optional<Client> first = connect_if_running(default_socket);
  if (const std::string has = first ? device_name_of(*first) : "";
      first && (has == device || (wish.device.empty() && (has == "host" || device == "host"))))
    return {first, default_socket};
  const std::string own = default_socket + "-" + device.substr(0, 12);
  const std::optional<Client> second = connect_if_running(own);
  return {second, first || second ? own : default_socket};
}

}  // namespace

std::string device_name_of(const Client& client) {
  const DeviceInfo& device = client.daemon().device;
  return device.backend == BackendKind::cuda ? device.uuid_text() : "host";
}

ReachedDaemon reach_daemon(const DaemonWish& wish) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeToStart;
  const std::string default_socket = default_socket_folder() / "socket";
  const std::string device = wish.socket.empty() || !wish.device.empty() ? identify_device(wish) : "";
  for (bool started = false;;) {
    Found found = find_daemon(wish, device, default_socket);
    if (found.client) return {*found.client, started};
    if (std::chrono::steady_clock::now() > deadline) {
      throw Error(ErrorCode::disconnected,
                  fmt::format("the daemon at {0} has been starting or ending for too long: see {0}.log",
                              found.socket));
    }
    prepare_socket_folder(found.socket);
    if (std::error_code absent; !is_directory(std::filesystem::absolute(found.socket).parent_path(), absent))
      throw Error(ErrorCode::disconnected, "the folder of the socket " + found.socket + " is missing");
    // One lock for all GPUs, since any of them may take the default socket.
    if (const FileLock turn((wish.socket.empty() ? default_socket : wish.socket) + ".start"); turn.held()) {
      found = find_daemon(wish, device, default_socket);
      if (found.client) return {*found.client, started};
      // A daemon that is still starting or ending there has this one.
      started = FileLock(found.socket + ".lock").held();
      if (started)
        start_daemon(wish, std::filesystem::absolute(found.socket), found.socket == default_socket);
      if (started) continue;
    }
    InterruptCheck::run_if_due();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace brickcache
