#include "client/link/daemon_link.h"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "client/interrupt_check.h"
#include "client/reading/promoter.h"
#include "util/os/unix_socket.h"

namespace brickcache {
namespace {

using std::chrono::steady_clock;

constexpr std::chrono::seconds kReceiveTimeout{1};
constexpr std::chrono::seconds kPingAfter{2};

/// False also if this process cannot see it.
bool is_stopped(pid_t process) {
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process)), status);
  return status.substr(status.rfind(')') + 1).starts_with(" T");
}

std::string socket_option(const std::string& path) {
  return path == resolve_socket_path("") ? "" : fmt::format(" --socket {:?}", path);
}

Descriptor connect_to_daemon(const std::string& path) {
  Descriptor socket = connect_to(path);
  if (!socket && (errno == ENOENT || errno == ECONNREFUSED)) {
    throw Error(ErrorCode::disconnected,
                fmt::format("no daemon is running at {}. Start one with: brickcached{} &", path,
                            socket_option(path)));
  }
  if (!socket && errno == EAGAIN)
    throw SilentDaemon(ErrorCode::disconnected, "the daemon at " + path + " does not answer");
  if (!socket)
    throw_errno("cannot connect to " + path, errno == EACCES ? ErrorCode::denied : ErrorCode::disconnected);
  // Before a byte is sent: another user's server would learn our paths, and could hand out any voxels.
  if (const uid_t user = peer_credentials(socket.get()).uid; user != ::geteuid()) {
    throw Error(ErrorCode::denied,
                fmt::format("the server at {} belongs to user {}, not to you", path, user));
  }
  const timeval patience{kReceiveTimeout.count(), 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  return socket;
}

}  // namespace

DaemonLink::DaemonLink(const std::string& socket_path)
    : path_(socket_path),
      process_(::getpid()),
      socket_(connect_to_daemon(socket_path)),
      promoter_(std::make_unique<Promoter>(*this)) {
  wire::HelloT hello;
  hello.version = kProtocolVersion;
  Inbox inbox(*this);
  send(encode(inbox.id(), hello));
  try {
    welcome_ = reply_in<wire::WelcomeT>(inbox.expect());
    if (welcome_.version != kProtocolVersion)
      throw Error(ErrorCode::protocol, "the daemon speaks another protocol version");
  } catch (const Error& error) {
    if (error.code() != ErrorCode::protocol) throw;
    throw Error(error.code(),
                fmt::format("{}. If the daemon is left from an older install, end it with: brickcache stop{}",
                            error.what(), socket_option(path_)));
  }
  const wire::WelcomeT& welcome = welcome_;
  reply_in<wire::DoneT>(inbox.expect());
  if (passed_.size() != 2)
    throw Error(ErrorCode::system, "the pool's descriptor did not arrive: too many files are open");
  daemon_ = from_wire(welcome);
  namespaces_ = {welcome.mounts, welcome.network};
  greeted_ = true;
  // Or a child that runs on without exec would keep the leases and the pool after this process has gone.
  closing_on_fork_ = close_on_fork({&socket_, &passed_.front(), &passed_.back()});
}

DaemonLink::~DaemonLink() {
  // A forked child has none of the team's threads.
  if (::getpid() != process_) std::ignore = team_.release();
}

DaemonLink::Inbox::Inbox(DaemonLink& link) : link_(link), id_(link.next_id_++) {
  link.require_same_process();
  const std::scoped_lock lock(link.mutex_);
  link.inboxes_[id_];
}

DaemonLink::Inbox::~Inbox() {
  std::unique_lock lock(link_.mutex_);
  const auto unread = link_.inboxes_.extract(id_);
  lock.unlock();
  for (const Frame& reply : unread.mapped()) link_.give_back(reply);
}

Frame DaemonLink::Inbox::expect() {
  for (;;) {
    if (std::optional<Frame> reply = next(Deadline::max())) return std::move(*reply);
  }
}

std::optional<Frame> DaemonLink::Inbox::take() {
  const std::scoped_lock lock(link_.mutex_);
  std::deque<Frame>& replies = link_.inboxes_.at(id_);
  if (replies.empty()) return std::nullopt;
  Frame reply = std::move(replies.front());
  replies.pop_front();
  return reply;
}

/// Ends what a reply grants, if its caller has stopped waiting.
void DaemonLink::give_back(const Frame& unwanted) {
  const auto& message = *flatbuffers::GetRoot<wire::Message>(unwanted.data());
  if (const wire::Opened* opened = message.body_as_Opened()) tell(wire::CloseT{{}, opened->volume()});
  if (const wire::Found* found = message.body_as_Found(); found != nullptr && found->lease() != 0)
    release({found->lease()});
  const wire::Answers* answers = message.body_as_Answers();
  if (answers == nullptr) return;
  if (answers->loans() != nullptr) {
    wire::ReturnT loans;
    for (const wire::Loan* loan : *answers->loans()) loans.loans.push_back(loan->id());
    tell(loans);
  }
  if (answers->grants() == nullptr) return;
  ReleaseQueue::Leases leases;
  for (const wire::Grant* grant : *answers->grants()) {
    if (grant->lease() != 0) leases.push_back(grant->lease());
  }
  release(leases);
}

void DaemonLink::require_same_process() const {
  if (::getpid() != process_)
    throw Error(ErrorCode::disconnected, "a forked child must make its own connection");
}

const PoolView& DaemonLink::pool() {
  const std::scoped_lock lock(mapping_);
  if (!pool_) {
    pool_ = daemon_.device.backend == BackendKind::cuda ? map_cuda_pool(passed_.at(0), daemon_.device)
                                                        : map_host_pool(passed_.at(0));
  }
  return *pool_;
}

HostArena& DaemonLink::arena() {
  require_same_process();
  const std::scoped_lock lock(mapping_);
  if (!arena_) arena_ = std::make_unique<HostArena>(passed_.at(1), welcome_);
  return *arena_;
}

void DaemonLink::send(const Frame& frame) noexcept {
  // A forked child's copies of the leases must not release its parent's slots.
  if (::getpid() != process_) return;
  const std::scoped_lock lock(sending_);
  // After half a frame, nothing more can be sent or expected. Shutting only this side keeps the leases.
  if (!send_all(socket_.get(), frame) && errno != EPIPE && errno != ECONNRESET)
    ::shutdown(socket_.get(), SHUT_RD);
}

std::optional<Frame> DaemonLink::receive(std::uint64_t id, Deadline deadline) {
  require_same_process();
  for (bool looked = false;; looked = true) {
    const Deadline wake = std::min(deadline, InterruptCheck::run_if_due());
    std::unique_lock lock(mutex_);
    if (std::deque<Frame>& inbox = inboxes_.at(id); !inbox.empty()) {
      Frame payload = std::move(inbox.front());
      inbox.pop_front();
      return payload;
    }
    if (lost_) throw Error(*lost_);
    if (looked && steady_clock::now() >= deadline) return std::nullopt;
    if (reading_) {
      mail_came_.wait_until(lock, wake);
      continue;
    }
    reading_ = true;
    lock.unlock();
    Mail mail;
    std::optional<Error> failure;
    std::exception_ptr silence;
    try {
      read_socket(wake, mail);
    } catch (const SilentDaemon&) {
      silence = std::current_exception();  // The connection is good again if the daemon wakes.
    } catch (const Error& error) {
      failure = error;
    }
    lock.lock();
    reading_ = false;
    lost_ = failure;
    std::vector<Frame> unwanted;
    for (auto& [addressee, payload] : mail) {
      const auto found = inboxes_.find(addressee);
      found != inboxes_.end() ? found->second.push_back(std::move(payload))
                              : unwanted.push_back(std::move(payload));
    }
    mail_came_.notify_all();
    lock.unlock();
    for (const Frame& reply : unwanted) give_back(reply);
    if (silence) std::rethrow_exception(silence);
  }
}

/// It counts waits and not the clock, so that a job that is suspended together with its daemon goes on.
void DaemonLink::note_silence(steady_clock::duration waited) {
  const bool pinged = silence_ >= kPingAfter;
  silence_ += waited;
  if (silence_ < kPingAfter) return;
  if (greeted_ && !pinged) tell(wire::PingT());
  const pid_t daemon = peer_credentials(socket_.get()).pid;
  // One that systemd is starting takes a while to greet.
  if (silence_ < kSilenceTimeout && (greeted_ || !is_stopped(daemon))) return;
  throw SilentDaemon(
      greeted_ ? ErrorCode::timed_out : ErrorCode::disconnected,
      fmt::format(
          "the daemon at {} does not answer{}", path_,
          is_stopped(daemon) ? fmt::format(": it is stopped. Wake it with: kill -CONT {}", daemon) : ""));
}

void DaemonLink::read_socket(Deadline deadline, Mail& mail) {
  if (deadline != Deadline::max()) {
    const auto now = steady_clock::now();
    const auto wait = std::min<std::chrono::milliseconds>(
        std::chrono::ceil<std::chrono::milliseconds>(std::max(deadline, now) - now), kReceiveTimeout);
    pollfd readable{socket_.get(), POLLIN, 0};
    const int ready = ::poll(&readable, 1, static_cast<int>(wait.count()));
    if (ready <= 0) return note_silence(std::min<steady_clock::duration>(steady_clock::now() - now, wait));
  }
  Descriptor attached;
  const ssize_t received = receive_some(socket_.get(), frames_.space(), attached);
  if (received < 0 && errno == EAGAIN) return note_silence(kReceiveTimeout);
  silence_ = {};
  if (attached) passed_.push_back(std::move(attached));
  if (received <= 0) throw Error(ErrorCode::disconnected, "the daemon at " + path_ + " has gone away");
  frames_.commit(static_cast<std::size_t>(received));
  while (const auto payload = frames_.next()) {
    const auto& message = verified<wire::Message>(*payload);
    // The daemon's own messages say why it has stopped serving us.
    if (message.id() == 0) throw from_wire(body_of<wire::FailureT>(message));
    mail.emplace_back(message.id(), Frame(payload->begin(), payload->end()));
  }
}

wire::SetInteractiveT DaemonLink::interactivity() const {
  wire::SetInteractiveT message;
  message.interactive = interactive_ || views_ > 0;
  return message;
}

void DaemonLink::set_interactive(bool interactive) {
  const std::scoped_lock lock(declaring_);
  interactive_ = interactive;
  ask<wire::DoneT>(interactivity());
}

Handle<DaemonLink*> DaemonLink::count_view() {
  const std::scoped_lock lock(declaring_);
  ++views_;
  tell(interactivity());
  return {this, [](DaemonLink* link) {
            const std::scoped_lock inner(link->declaring_);
            --link->views_;
            link->tell(link->interactivity());
          }};
}

void DaemonLink::release(const ReleaseQueue::Leases& leases) {
  for (std::span rest(leases); !rest.empty();) {
    const auto part = rest.first(std::min(rest.size(), kMaxBatchBricks));
    wire::ReleaseT message;
    message.leases.assign(part.begin(), part.end());
    tell(message);
    rest = rest.subspan(part.size());
  }
}

void DaemonLink::release_after(PoolView::SharedFence fence, const ReleaseQueue::Leases& leases) {
  if (fence) {
    releases_.add(std::move(fence), leases);
  } else {
    release(leases);
  }
}

}  // namespace brickcache
