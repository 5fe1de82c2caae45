#include "server/listener.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <cstring>

#include "proto/byte_size.h"
#include "proto/wire.h"
#include "util/os/unix_socket.h"

namespace brickcache {

using boost::system::error_code;

constexpr std::size_t kMaxBufferedBytes = 256 * kMiB;

Listener::Listener(boost::asio::io_context& io, Descriptor socket, Engine& engine)
    : io_(io), socket_(io, socket.release()), pause_(io), engine_(engine) {
  socket_.non_blocking(true);
  engine.on_reply([this](const Reply& reply) { connections_.at(reply.client)->send(reply); });
  accept_next();
}

void Listener::accept_next() {
  do {
    if (!spare_) spare_ = Descriptor(::fcntl(socket_.native_handle(), F_DUPFD_CLOEXEC, 0));
    while (Descriptor socket{::accept4(socket_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC)})
      admit(std::move(socket));
  } while ((errno == EMFILE || errno == ENFILE) && refuse_for_lack_of_descriptors());
  const auto again = [this](error_code cancelled) {
    if (!cancelled) accept_next();
  };
  if (errno == EAGAIN) {
    socket_.async_wait(boost::asio::posix::descriptor_base::wait_read, again);
  } else {
    // The client stays in the backlog meanwhile.
    spdlog::warn("cannot accept a client, and will keep trying: {}", std::strerror(errno));
    pause_.expires_after(std::chrono::milliseconds(100));
    pause_.async_wait(again);
  }
}

/// False, with errno set, if nobody was there to refuse.
bool Listener::refuse_for_lack_of_descriptors() {
  spare_ = {};
  const Descriptor socket(::accept4(socket_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC));
  const int cause = errno;
  if (socket) {
    refuse(socket, out_of_descriptors());
    return true;
  }
  // At once, or a reader would take its place.
  spare_ = Descriptor(::fcntl(socket_.native_handle(), F_DUPFD_CLOEXEC, 0));
  errno = cause;
  return false;
}

void Listener::refuse(const Descriptor& socket, const Error& why) {
  spdlog::warn("refused a client: {}", why.what());
  engine_.measures().count(why);
  if (socket) send_all(socket.get(), encode(0, to_wire(why)));
}

void Listener::admit(Descriptor socket) {
  std::shared_ptr<Connection> connection;
  try {
    const ucred peer = peer_credentials(socket.get());
    if (peer.uid != ::geteuid()) {
      throw Error(ErrorCode::denied,
                  fmt::format("the daemon serves user {} alone, not user {}: each user runs their own",
                              ::geteuid(), peer.uid));
    }
    if (connections_.size() >= kMaxClients) {
      throw Error(
          ErrorCode::over_limit,
          fmt::format(
              "the daemon has its limit of {} clients: `brickcache stats` lists them, once one has left",
              kMaxClients));
    }
    connection = std::make_shared<Connection>(io_, std::exchange(socket, {}), peer.pid, engine_);
  } catch (const Error& error) {
    return refuse(socket, error);
  }
  connections_.emplace(connection->id(), connection);
  // Later, since the policy may be in the middle of its replies.
  const auto swollen = [this] {
    if (!std::exchange(limit_posted_, true)) boost::asio::post(io_, [this] { limit_buffers(); });
  };
  connection->start(
      [this, id = connection->id()] {
        connections_.erase(id);
        watch_idleness();
      },
      swollen);
}

void Listener::stop_when_idle_for(std::chrono::seconds time) {
  idle_time_ = time;
  watch_idleness();
}

void Listener::watch_idleness() {
  if (idle_time_.count() == 0 || !connections_.empty()) return;
  idle_.expires_after(idle_time_);
  idle_.async_wait([this](error_code cancelled) {
    if (cancelled || !connections_.empty() || idle_.expiry() > std::chrono::steady_clock::now()) return;
    spdlog::info("no client has been connected for {} s", idle_time_.count());
    io_.stop();
  });
}

void Listener::limit_buffers() {
  limit_posted_ = false;
  const auto bytes_of = [](const auto& each) { return each.second->buffered_bytes(); };
  std::size_t total_bytes = 0;
  for (const auto& each : connections_) total_bytes += bytes_of(each);
  while (total_bytes > kMaxBufferedBytes) {
    const auto largest = std::ranges::max_element(connections_, {}, bytes_of);
    if (bytes_of(*largest) == 0) return;
    total_bytes -= std::min(total_bytes, bytes_of(*largest));
    largest->second->shed(
        {ErrorCode::over_limit, "all clients' unread replies and unfinished messages are past the limit of " +
                                    size_text(kMaxBufferedBytes) + ", and this client has the most"});
  }
}

}  // namespace brickcache
