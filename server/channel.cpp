#include "server/channel.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/write.hpp>

#include "proto/unix_socket.h"

namespace brickcache {

using boost::system::error_code;

Channel::Channel(boost::asio::io_context& io, Descriptor socket) : socket_(io, socket.release()) {
  socket_.non_blocking(true);
}

void Channel::start(Handlers handlers) {
  handlers_ = std::move(handlers);
  receive();
}

void Channel::receive() {
  if (hung_up_) frames_ = {};
  const std::span<std::byte> space = frames_.space();
  socket_.async_read_some(boost::asio::buffer(space.data(), space.size()),
                          [this, self = shared_from_this()](error_code failure, std::size_t received) {
                            if (!socket_.is_open()) return;
                            if (failure) {
                              close();
                              handlers_.closed();
                              return;
                            }
                            frames_.commit(received);
                            if (!hung_up_) deliver();
                            if (socket_.is_open()) receive();
                          });
}

void Channel::deliver() {
  try {
    while (!hung_up_ && socket_.is_open()) {
      const auto payload = frames_.next();
      if (!payload) break;
      handlers_.frame(*payload);
    }
  } catch (const Error& error) {
    handlers_.broken(error);
    hang_up();
  }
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
  if (!send_all(socket_.native_handle(), frame, attached)) throw_errno("cannot pass the pool's descriptor");
}

void Channel::flush() {
  if (queued_.empty()) {
    if (hung_up_) ::shutdown(socket_.native_handle(), SHUT_WR);
    return;
  }
  sending_ = std::exchange(queued_, {});
  // A failed write means that the peer has gone, which the pending read reports.
  boost::asio::async_write(socket_, boost::asio::buffer(sending_),
                           [this, self = shared_from_this()](error_code /*failure*/, std::size_t /*sent*/) {
                             sending_ = {};
                             if (socket_.is_open()) flush();
                           });
}

void Channel::hang_up() {
  hung_up_ = true;
  if (sending_.empty() && socket_.is_open()) flush();
}

void Channel::close() {
  error_code ignored;
  ignored = socket_.close(ignored);
}

}  // namespace brickcache
