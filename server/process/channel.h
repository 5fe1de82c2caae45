// Frames over a Unix socket, on the daemon's one thread.
#pragma once

#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <functional>
#include <memory>

#include "proto/error.h"
#include "proto/framing.h"
#include "util/os/descriptor.h"

namespace brickcache {

class Channel : public std::enable_shared_from_this<Channel> {
 public:
  struct Handlers {
    std::function<void(Payload)> frame;        ///< May throw `Error`, which counts as `broken`.
    std::function<void()> drained;             ///< After each run of frames, and after `broken`.
    std::function<void(const Error&)> broken;  ///< By the peer or by the system. No more frames follow.
    std::function<void()> closed;              ///< The peer's end is closed. The last call.
  };

  Channel(boost::asio::io_context& io, Descriptor socket);

  void start(Handlers handlers);

  /// Never blocks: what the peer has not read yet is kept.
  void send(Frame frame);

  /// For the frames of the handshake only, which an empty socket always has room for.
  void send_with_descriptor(const Frame& frame, int attached);

  std::size_t unsent_bytes() const { return queued_.size() + sending_.size(); }

  std::size_t buffered_bytes() const {
    return emptied_ ? 0 : queued_.capacity() + sending_.capacity() + frames_.capacity();
  }

  /// Tells `broken`, once, and hangs up. With much unsent, only what is already on its way goes first.
  void break_off(const Error& why);

  /// After `break_off`: frees the buffers without waiting for the peer, who may then not learn why.
  void empty_buffers();

  /// Calls no handler again.
  void close();
  bool closed() const { return !socket_.is_open(); }

 private:
  /// Sends what is queued, then the end of the stream. What the peer sends from now on is discarded, but
  /// the socket stays open, so `closed` still tells when the peer has let go.
  void hang_up();
  void receive();
  void on_received(boost::system::error_code failure, std::size_t bytes);
  void deliver();
  void flush();

  boost::asio::posix::stream_descriptor socket_;
  boost::asio::steady_timer pause_;
  Handlers handlers_;
  FrameReader frames_;
  Frame queued_;
  Frame sending_;
  bool hung_up_ = false;
  bool emptied_ = false;
};

}  // namespace brickcache
