// A client that speaks the wire protocol by hand, so that it can get it wrong.
#pragma once

#include "proto/octree.h"
#include "proto/wire.h"
#include "util/os/unix_socket.h"

namespace brickcache::test {

class RawClient {
 public:
  explicit RawClient(const std::string& path) : socket_(connect_to(path)) {}

  bool send(Payload bytes) const { return send_all(socket_.get(), bytes); }

  template <class Reply, class Body>
  Reply ask(const Body& body) {
    send(encode(++id_, body));
    return receive<Reply>();
  }

  /// Throws a failure that the daemon sent, or `disconnected` at the end of the stream.
  template <class Reply>
  Reply receive() {
    for (;;) {
      if (const auto payload = frames_.next()) {
        const auto& message = verified<wire::Message>(*payload);
        if (message.body_type() == wire::Body::Failure) throw from_wire(body_of<wire::FailureT>(message));
        return body_of<Reply>(message);
      }
      const ssize_t received = receive_some(socket_.get(), frames_.space(), pool_);
      if (received <= 0) throw Error(ErrorCode::disconnected, "end of stream");
      frames_.commit(static_cast<std::size_t>(received));
    }
  }

  wire::WelcomeT greet(std::uint32_t version = kProtocolVersion) {
    wire::HelloT hello;
    hello.version = version;
    const auto welcome = ask<wire::WelcomeT>(hello);
    receive<wire::DoneT>();
    return welcome;
  }

  /// Greets, opens, and returns a request for the first brick.
  wire::AcquireT prepare(const std::string& path) {
    greet();
    wire::AcquireT acquire;
    acquire.volume = ask<wire::OpenedT>(to_wire(VolumeSpec{path})).volume;
    acquire.wants = {{NodeId::of_brick({}).bits(), 0, 0}};
    acquire.timeout_ms = 60'000;
    return acquire;
  }

  int socket() const { return socket_.get(); }
  bool got_descriptor() const { return bool(pool_); }

 private:
  Descriptor socket_;
  Descriptor pool_;
  FrameReader frames_;
  std::uint64_t id_ = 0;
};

}  // namespace brickcache::test
