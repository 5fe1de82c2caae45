#include "server/listener.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <boost/asio/io_context.hpp>
#include <cstring>

#include "proto/unix_socket.h"
#include "proto/wire.h"

namespace brickcache {

using boost::system::error_code;

Listener::Listener(boost::asio::io_context& io, Descriptor socket, Engine& engine)
    : io_(io), socket_(io, socket.release()), pause_(io), engine_(engine) {
  socket_.non_blocking(true);
  engine.on_reply([this](const Reply& reply) { connections_.at(reply.client)->send(reply); });
  accept_next();
}

void Listener::accept_next() {
  while (Descriptor socket{::accept4(socket_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC)})
    admit(std::move(socket));
  const auto again = [this](error_code cancelled) {
    if (!cancelled) accept_next();
  };
  if (errno == EAGAIN) {
    socket_.async_wait(boost::asio::posix::descriptor_base::wait_read, again);
  } else {
    // Out of descriptors, most likely. The client stays in the backlog meanwhile.
    spdlog::warn("cannot accept a client: {}", std::strerror(errno));
    pause_.expires_after(std::chrono::seconds(1));
    pause_.async_wait(again);
  }
}

void Listener::admit(Descriptor socket) {
  try {
    if (const uid_t user = peer_credentials(socket.get()).uid; user != ::geteuid()) {
      throw Error(ErrorCode::denied,
                  fmt::format("the daemon serves user {} alone, not user {}", ::geteuid(), user));
    }
    if (connections_.size() >= kMaxClients) {
      throw Error(ErrorCode::over_limit, fmt::format("the daemon has its limit of {} clients", kMaxClients));
    }
  } catch (const Error& error) {
    spdlog::warn("refused a client: {}", error.what());
    send_all(socket.get(), encode(0, to_wire(error)));
    return;
  }
  const auto connection = std::make_shared<Connection>(io_, std::move(socket), engine_);
  connections_.emplace(connection->id(), connection);
  connection->start([this, id = connection->id()] { connections_.erase(id); });
}

}  // namespace brickcache
