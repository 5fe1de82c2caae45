// One client: its messages, its volume handles, and the end of its leases.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "server/engine.h"
#include "server/process/channel.h"
#include "util/handle.h"

namespace brickcache {

namespace wire {
struct Message;
}

Error out_of_descriptors();

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(boost::asio::io_context& io, Descriptor socket, pid_t pid, Engine& engine);

  /// `ended` is called once the client's end has closed and its leases are over, and `swollen` whenever much
  /// is buffered for it.
  void start(std::function<void()> ended, std::function<void()> swollen);

  std::size_t buffered_bytes() const { return channel_->buffered_bytes(); }

  /// Stops serving it, and frees what is buffered for it.
  void shed(const Error& why) {
    channel_->break_off(why);
    channel_->empty_buffers();
  }

  ClientId id() const { return id_; }
  void send(const Reply& reply);

 private:
  struct OpenVolume {
    SharedEntry entry;
    bool labels = false;
    std::int64_t as_of_ns = 0;
    Handle<CatalogEntry*> counted;
  };

  void on_frame(Payload payload);
  void dispatch(const wire::Message& message);
  void greet(const wire::Message& message);
  void open(const wire::Message& message);
  void list(const wire::Message& message);
  void borrow(const wire::Message& message);
  void take_back(const wire::Message& message);
  void look_up(const wire::Message& message);
  const OpenVolume& unchanged_volume(std::uint64_t handle) const;
  BatchOrder order_on(std::uint64_t handle, std::uint32_t timeout_ms) const;
  void acquire(const wire::Message& message);
  void release(const wire::Message& message);
  void preview(const wire::Message& message);
  ReaderPool::Done reply_when_done(std::uint64_t id, Frame (*encode_reply)(std::uint64_t, ReaderOutcome&));
  const OpenVolume& volume(std::uint64_t handle) const;
  void evict(const wire::Message& message);
  void refuse(std::uint64_t id, const Error& why);
  void drop(const Error& why);

  Engine& engine_;
  pid_t pid_;
  std::shared_ptr<Channel> channel_;
  ClientId id_;
  std::function<void()> swollen_;
  bool greeted_ = false;
  bool served_ = true;
  std::map<std::uint64_t, OpenVolume> volumes_;
  std::size_t opening_ = 0;  // Previews and listings on their way count too.
  std::uint64_t next_handle_ = 1;
};

}  // namespace brickcache
