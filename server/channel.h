// Frames over a Unix socket, on the daemon's one thread.
#pragma once

#include <boost/asio/posix/stream_descriptor.hpp>
#include <functional>
#include <memory>

#include "proto/descriptor.h"
#include "proto/error.h"
#include "proto/framing.h"

namespace brickcache {

class Channel : public std::enable_shared_from_this<Channel> {
 public:
  struct Handlers {
    std::function<void(Payload)> frame;        ///< May throw `Error`, which counts as `broken`.
    std::function<void()> drained;             ///< After each run of frames, and after `broken`.
    std::function<void(const Error&)> broken;  ///< The peer broke the protocol. No more frames follow.
    std::function<void()> closed;              ///< The peer's end is closed. The last call.
  };

  Channel(boost::asio::io_context& io, Descriptor socket);

  void start(Handlers handlers);

  /// Never blocks: what the peer has not read yet is kept.
  void send(Frame frame);

  /// For the first frame only, which an empty socket always has room for.
  void send_with_descriptor(const Frame& frame, int attached);

  std::size_t unsent_bytes() const { return queued_.size() + sending_.size(); }

  /// Sends what is queued, then the end of the stream. What the peer sends from now on is discarded, but
  /// the socket stays open, so `closed` still tells when the peer has let go.
  void hang_up();

  /// Calls no handler again.
  void close();

 private:
  void receive();
  void deliver();
  void flush();

  boost::asio::posix::stream_descriptor socket_;
  Handlers handlers_;
  FrameReader frames_;
  Frame queued_;
  Frame sending_;
  bool hung_up_ = false;
};

}  // namespace brickcache
