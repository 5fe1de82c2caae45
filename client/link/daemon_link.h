// The connection that a client's objects share.
//
// It has no thread that reads. Whoever waits for a reply reads the socket, and files what is meant for
// others; so a lone caller is woken by the kernel directly, with no hand-over.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "client/link/close_on_fork.h"
#include "client/link/release_queue.h"
#include "client/pool/pool_view.h"
#include "proto/wire.h"
#include "util/handle.h"
#include "util/os/thread_team.h"

namespace brickcache {

class HostArena;
class Promoter;

/// A daemon holds the socket, but says nothing. So it is of no use to start another.
class SilentDaemon : public Error {
 public:
  using Error::Error;
};

class DaemonLink {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  /// The replies to one message. They are kept from its making until it is destroyed.
  class Inbox {
   public:
    explicit Inbox(DaemonLink& link);
    Inbox(const Inbox&) = delete;
    Inbox& operator=(const Inbox&) = delete;
    ~Inbox();

    std::uint64_t id() const { return id_; }

    /// The next payload, verified; empty at the deadline. Throws once the connection is lost, and
    /// `SilentDaemon` if the daemon does not even answer a ping.
    std::optional<Frame> next(Deadline deadline) { return link_.receive(id_, deadline); }

    /// The same, with no deadline.
    Frame expect();

    /// One that another call has received already. It does not look at the socket.
    std::optional<Frame> take();

   private:
    DaemonLink& link_;
    std::uint64_t id_;
  };

  explicit DaemonLink(const std::string& socket_path);
  DaemonLink(const DaemonLink&) = delete;
  DaemonLink& operator=(const DaemonLink&) = delete;
  ~DaemonLink();

  const DaemonInfo& daemon() const { return daemon_; }
  const Namespaces& namespaces() const { return namespaces_; }

  /// Mapped at its first use, so that a client that reads no voxels needs no CUDA.
  const PoolView& pool();
  const Descriptor& pool_descriptor() const { return passed_.at(0); }

  HostArena& arena();
  Promoter& promoter() { return *promoter_; }
  ThreadTeam& team() { return *team_; }

  /// A lost connection shows at the next wait for a reply.
  void send(const Frame& frame) noexcept;

  /// For a message that has no reply, or none that matters.
  template <class Body>
  void tell(const Body& body) {
    send(encode(next_id_++, body));
  }

  template <class Reply, class Body>
  Reply ask(const Body& body) {
    Inbox inbox(*this);
    send(encode(inbox.id(), body));
    return reply_in<Reply>(inbox.expect());
  }

  /// Throws the error if the payload is a failure.
  template <class Reply>
  static Reply reply_in(Payload payload) {
    const auto& message = *flatbuffers::GetRoot<wire::Message>(payload.data());
    if (message.body_type() == wire::Body::Failure) throw from_wire(body_of<wire::FailureT>(message));
    return body_of<Reply>(message);
  }

  /// The client is interactive if it has said so, or has a view.
  void set_interactive(bool interactive);
  Handle<DaemonLink*> count_view();
  std::size_t views() const { return views_; }

  /// Bytes of the bricks that this client's leases hold, and the part of them that its views do.
  std::atomic<std::int64_t> leased_bytes = 0;
  std::atomic<std::int64_t> view_bytes = 0;

  void release(const ReleaseQueue::Leases& leases);
  /// At once if the fence is null.
  void release_after(PoolView::SharedFence fence, const ReleaseQueue::Leases& leases);
  void await_releases(Deadline deadline) { releases_.await(deadline); }

 private:
  using Mail = std::vector<std::pair<std::uint64_t, Frame>>;

  std::optional<Frame> receive(std::uint64_t id, Deadline deadline);
  void read_socket(Deadline deadline, Mail& mail);
  void note_silence(std::chrono::steady_clock::duration waited);
  void give_back(const Frame& unwanted);
  void require_same_process() const;
  wire::SetInteractiveT interactivity() const;

  // In this order, the release thread stops and the GPU drains before the socket closes and ends the leases.
  std::string path_;
  pid_t process_;
  Descriptor socket_;
  std::vector<Descriptor> passed_;  // The pool and the arena.
  Handle<void*> closing_on_fork_;
  wire::WelcomeT welcome_;
  DaemonInfo daemon_;
  Namespaces namespaces_;
  bool greeted_ = false;
  std::atomic<std::uint64_t> next_id_ = 1;
  std::mutex sending_;

  std::mutex mutex_;
  std::condition_variable mail_came_;
  std::unordered_map<std::uint64_t, std::deque<Frame>> inboxes_;
  std::optional<Error> lost_;
  bool reading_ = false;  // Whoever set it owns the next two.
  FrameReader frames_;
  std::chrono::steady_clock::duration silence_{};  // Spent waiting since the daemon's last byte.

  std::mutex declaring_;
  bool interactive_ = false;
  std::atomic<std::size_t> views_ = 0;

  std::mutex mapping_;
  std::unique_ptr<PoolView> pool_;
  std::unique_ptr<HostArena> arena_;
  std::unique_ptr<ThreadTeam> team_ = std::make_unique<ThreadTeam>();
  std::unique_ptr<Promoter> promoter_;
  ReleaseQueue releases_{[this](const ReleaseQueue::Leases& leases) { release(leases); }};
};

}  // namespace brickcache
