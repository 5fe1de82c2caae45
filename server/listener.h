// Accepts clients of the daemon's own user, and routes the policy's replies to them.
#pragma once

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <map>

#include "server/connection.h"

namespace brickcache {

class Listener {
 public:
  Listener(boost::asio::io_context& io, Descriptor socket, Engine& engine);

 private:
  void accept_next();
  void admit(Descriptor socket);

  boost::asio::io_context& io_;
  boost::asio::posix::stream_descriptor socket_;
  boost::asio::steady_timer pause_;
  Engine& engine_;
  std::map<ClientId, std::shared_ptr<Connection>> connections_;
};

}  // namespace brickcache
