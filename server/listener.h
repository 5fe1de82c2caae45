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

  void admit(Descriptor socket);

 private:
  void accept_next();
  bool refuse_for_lack_of_descriptors();
  void refuse(const Descriptor& socket, const Error& why);
  void limit_buffers();

  boost::asio::io_context& io_;
  boost::asio::posix::stream_descriptor socket_;
  boost::asio::steady_timer pause_;
  Engine& engine_;
  Descriptor spare_;  // Closed for a moment, it makes room to tell a client that there is none.
  bool limit_posted_ = false;
  std::map<ClientId, std::shared_ptr<Connection>> connections_;
};

}  // namespace brickcache
