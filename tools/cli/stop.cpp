// `stop`. It ends a daemon of any release, so it needs nothing of the protocol but an answer to Hello.
#include <fmt/format.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "proto/wire.h"
#include "tools/cli/commands.h"
#include "util/os/unix_socket.h"

namespace brickcache {
namespace {

constexpr std::chrono::milliseconds kTimeToStop = std::chrono::seconds(60);

/// Of whoever answers. The socket's own peer is whoever made it, which may be systemd.
pid_t answering_process(const Descriptor& socket, const std::string& path) {
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  const timeval patience{kSilenceTimeout.count(), 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  wire::HelloT hello;
  hello.version = kProtocolVersion;
  std::array<std::byte, 8> start{};
  iovec into{start.data(), start.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control{};
  msghdr message{nullptr, 0, &into, 1, control.data(), control.size(), 0};
  const Frame frame = encode(1, hello);
  const bool answered =
      send_all(socket.get(), frame) && ::recvmsg(socket.get(), &message, MSG_WAITALL) == std::ssize(start);
  const cmsghdr* const first = answered ? CMSG_FIRSTHDR(&message) : nullptr;
  if (first == nullptr || first->cmsg_type != SCM_CREDENTIALS)
    throw Error(
        ErrorCode::disconnected,
        fmt::format("the daemon at {0} does not answer: fuser {0}.lock names its process, for kill", path));
  // Another program's bytes would hardly start as a frame does. This throws if they do not.
  FrameReader frames;
  std::ranges::copy(start, frames.space().begin());
  frames.commit(start.size());
  frames.next();
  ucred sender{};
  std::memcpy(&sender, CMSG_DATA(first), sizeof sender);
  if (sender.pid == 0)
    throw Error(ErrorCode::denied,
                "the daemon at " + path + " runs outside this container: stop it from there");
  return sender.pid;
}

void require_no_clients(const std::string& path) {
  std::vector<std::string> others;
  try {
    const nlohmann::json stats = nlohmann::json::parse(Client(path).stats_json());
    for (const nlohmann::json& client : stats.at("client_list")) {
      if (client.at("pid") != ::getpid())
        others.push_back(fmt::format("{} ({})", client.value("program", ""), client.at("pid").dump()));
    }
  } catch (const Error& error) {
    if (error.code() != ErrorCode::protocol) throw;
  }
  if (!others.empty())
    throw Error(ErrorCode::denied, fmt::format("the daemon is in use by {:.400}. --force stops it anyway",
                                               fmt::format("{}", fmt::join(others, ", "))));
}

}  // namespace

void run_stop(const std::string& socket, bool force) {
  const std::string path = resolve_socket_path(socket);
  Descriptor link = connect_to(path);
  if (!link && (errno == ENOENT || errno == ECONNREFUSED))
    return fmt::print("No daemon is running at {}.\n", path);
  if (!link) throw_errno("cannot connect to " + path, ErrorCode::disconnected);
  if (const uid_t user = peer_credentials(link.get()).uid; user != ::geteuid())
    throw Error(ErrorCode::denied,
                fmt::format("the server at {} belongs to user {}, not to you", path, user));
  const pid_t daemon = answering_process(link, path);
  // Unlike its number, this cannot come to mean another process.
  const Descriptor process(static_cast<int>(::syscall(SYS_pidfd_open, daemon, 0)));
  if (!process) throw_errno("cannot find the daemon's process");
  link = {};
  if (!force) require_no_clients(path);
  if (::syscall(SYS_pidfd_send_signal, process.get(), SIGTERM, nullptr, 0) != 0 && errno != ESRCH)
    throw_errno("cannot stop the daemon");
  if (pollfd ended{process.get(), POLLIN, 0}; ::poll(&ended, 1, kTimeToStop.count()) != 1)
    throw Error(ErrorCode::timed_out,
                fmt::format("the daemon has not ended after a minute: kill -9 {} ends it", daemon));
  fmt::print("Stopped the daemon at {}, process {}.\n", path, daemon);
}

}  // namespace brickcache
