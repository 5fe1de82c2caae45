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

  /// Stops the daemon's loop once there has been no client for this long.
  void stop_when_idle_for(std::chrono::seconds time);

 private:
  void accept_next();
  bool refuse_for_lack_of_descriptors();
  void refuse(const Descriptor& socket, const Error& why);
  void limit_buffers();
  void watch_idleness();

  boost::asio::io_context& io_;
  boost::asio::posix::stream_descriptor socket_;
  boost::asio::steady_timer pause_;
  boost::asio::steady_timer idle_{io_};
  std::chrono::seconds idle_time_{0};  // 0 for ever.
  Engine& engine_;
  Descriptor spare_;  // Closed for a moment, it makes room to tell a client that there is none.
  bool limit_posted_ = false;
  std::map<ClientId, std::shared_ptr<Connection>> connections_;
};

}  // namespace brickcache
