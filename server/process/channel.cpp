#include "server/process/channel.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/write.hpp>

#include "proto/request.h"
#include "util/os/unix_socket.h"

namespace brickcache {

using boost::system::error_code;

Channel::Channel(boost::asio::io_context& io, Descriptor socket) : socket_(io), pause_(io) {
  error_code failure;
  if (!socket_.assign(socket.get(), failure)) {
    socket.release();
    failure = socket_.non_blocking(true, failure);
  }
  if (failure) throw Error(ErrorCode::system, "cannot watch a socket: " + failure.message());
}

void Channel::start(Handlers handlers) {
  handlers_ = std::move(handlers);
  receive();
}

void Channel::receive() {
  if (hung_up_) frames_ = {};
  const std::span<std::byte> space = frames_.space();
  socket_.async_read_some(boost::asio::buffer(space.data(), space.size()),
                          std::bind_front(&Channel::on_received, shared_from_this()));
}

void Channel::on_received(error_code failure, std::size_t bytes) {
  if (!socket_.is_open()) return;
  if (failure == boost::asio::error::eof || failure == boost::asio::error::connection_reset) {
    close();
    handlers_.closed();
  } else if (failure && failure != boost::asio::error::operation_aborted) {
    // The peer is still there, and may be reading its slots. Only a later read can tell when it has gone.
    break_off({ErrorCode::system, "the daemon cannot read its socket: " + failure.message()});
    pause_.expires_after(std::chrono::milliseconds(100));
    pause_.async_wait([self = shared_from_this()](error_code /*cancelled*/) { self->on_received({}, 0); });
  } else {
    frames_.commit(bytes);
    if (!hung_up_) deliver();
    if (socket_.is_open()) receive();
  }
}

void Channel::deliver() {
  try {
    while (!hung_up_ && socket_.is_open()) {
      const auto payload = frames_.next();
      if (!payload) break;
      handlers_.frame(*payload);
    }
    handlers_.drained();
  } catch (const Error& error) {
    break_off(error);
  }
}

void Channel::break_off(const Error& why) {
  if (hung_up_ || !socket_.is_open()) return;
  if (queued_.size() > kMaxMessageBytes) queued_ = Frame();
  handlers_.broken(why);
  hang_up();
  handlers_.drained();
}

void Channel::send(Frame frame) {
  if (hung_up_ || !socket_.is_open()) return;
  if (queued_.empty()) {
    queued_ = std::move(frame);
  } else {
    queued_.insert(queued_.end(), frame.begin(), frame.end());
  }
  if (sending_.empty()) flush();
}

void Channel::send_with_descriptor(const Frame& frame, int attached) {
  if (!send_all(socket_.native_handle(), frame, attached)) throw_errno("cannot pass a descriptor");
}

void Channel::flush() {
  if (queued_.empty()) {
    if (hung_up_) ::shutdown(socket_.native_handle(), SHUT_WR);
    return;
  }
  sending_ = std::exchange(queued_, {});
  boost::asio::async_write(
      socket_, boost::asio::buffer(sending_),
      [this, self = shared_from_this()](error_code failure, std::size_t /*sent*/) {
        sending_ = Frame();
        if (!socket_.is_open()) return;
        // Nothing may follow part of a frame. If the peer has gone, the pending read reports that.
        if (failure && failure != boost::asio::error::broken_pipe &&
            failure != boost::asio::error::connection_reset) {
          ::shutdown(socket_.native_handle(), SHUT_WR);
          break_off({ErrorCode::system, "the daemon cannot write to its socket: " + failure.message()});
        } else {
          flush();
        }
      });
}

void Channel::hang_up() {
  hung_up_ = true;
  if (sending_.empty() && socket_.is_open()) flush();
}

void Channel::empty_buffers() {
  if (!socket_.is_open()) return;
  emptied_ = true;
  queued_ = Frame();
  ::shutdown(socket_.native_handle(), SHUT_WR);
  error_code ignored;
  ignored = socket_.cancel(ignored);
}

void Channel::close() {
  error_code ignored;
  ignored = socket_.close(ignored);
}

}  // namespace brickcache
