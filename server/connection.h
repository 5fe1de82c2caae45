// One client: its messages, its volume handles, and the end of its leases.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "server/channel.h"
#include "server/engine.h"

namespace brickcache {

namespace wire {
struct Message;
}

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(boost::asio::io_context& io, Descriptor socket, Engine& engine);

  /// `ended` is called once the client's end has closed and its leases are over.
  void start(std::function<void()> ended);

  ClientId id() const { return id_; }
  void send(const Reply& reply);

 private:
  struct OpenVolume {
    SharedEntry entry;
    bool labels = false;
    std::int64_t as_of_ns = 0;
  };

  void on_frame(Payload payload);
  void dispatch(const wire::Message& message);
  void greet(const wire::Message& message);
  void open(const wire::Message& message);
  void acquire(const wire::Message& message);
  void release(const wire::Message& message);
  void preview(const wire::Message& message);
  const OpenVolume& volume(std::uint64_t handle) const;
  void drop(const Error& why);

  Engine& engine_;
  pid_t pid_;
  std::shared_ptr<Channel> channel_;
  ClientId id_;
  bool greeted_ = false;
  std::map<std::uint64_t, OpenVolume> volumes_;
  std::size_t opening_ = 0;  // Previews on their way count too.
  std::uint64_t next_handle_ = 1;
};

}  // namespace brickcache
