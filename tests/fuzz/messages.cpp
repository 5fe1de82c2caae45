// Both ends of the protocol. The daemon here is the real one, in this process, with real readers.
#include <spdlog/spdlog.h>

#include <boost/asio/io_context.hpp>
#include <fstream>

#include "proto/byte_size.h"
#include "proto/wire.h"
#include "server/listener.h"
#include "tests/fuzz/targets.h"
#include "util/os/unix_socket.h"

namespace brickcache::fuzz {
namespace {

class Daemon {
 public:
  Daemon() {
    spdlog::set_level(spdlog::level::off);
    std::signal(SIGPIPE, SIG_IGN);
    std::ofstream(path) << std::string(std::size_t{40} * 40 * 40, 'v');
  }

  Descriptor connect() {
    std::array<int, 2> ends{};
    invariant(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) == 0,
              "a socket can be had");
    listener_.admit(Descriptor(ends[0]));
    return Descriptor(ends[1]);
  }

  void run_until(const std::function<bool(const Snapshot&)>& done) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
    for (io_.poll(); !done(engine_.snapshot(false)); io_.run_one_for(std::chrono::milliseconds(10)))
      invariant(std::chrono::steady_clock::now() < deadline, "the daemon comes to rest");
    engine_.advance();
    engine_.scheduler().check_invariants();
  }

  const std::string path = scratch_folder() + "/volume";

 private:
  boost::asio::io_context io_{1};
  std::unique_ptr<Device> device_ = open_host_device();
  Engine engine_{io_,
                 *device_,
                 plan_memory({16, 1}, {512 * kKiB, 16 * kMiB}),
                 {std::chrono::seconds(4), {scratch_folder() + "/levels", kMiB}}};
  Listener listener_{io_, listen_at(scratch_folder() + "/socket"), engine_};
};

/// Turns the input into messages that are mostly well formed, since few random bytes get past the verifier.
class Script {
 public:
  Script(std::string_view input, std::string path) : input_(input), path_(std::move(path)) {}

  bool done() const { return input_.empty(); }
  std::uint8_t byte() { return done() ? 0 : static_cast<std::uint8_t>(take(1)[0]); }

  Frame next_message() {
    const std::uint8_t kind = byte() % 14;
    const std::uint64_t id = byte();
    if (kind < 2) {
      const Payload bytes = std::as_bytes(std::span(take(id)));
      return kind == 0 ? Frame(bytes.begin(), bytes.end()) : make_frame(bytes);
    }
    Frame frame = sound_message(kind, id);
    for (int harms = byte() / 64 - 1; harms > 0; --harms) frame[byte() % frame.size()] = std::byte{byte()};
    return frame;
  }

  Frame open(std::uint64_t id, std::uint8_t form) const {
    VolumeSpec spec{.path = path_, .labels = form % 2 == 1, .shape = {40, 40, 40}, .dtype = "uint8"};
    if (form % 4 >= 2)
      spec = {.path = path_, .axes = "tzyx", .time = form / 64U, .shape = {2, 10, 20, 20}, .dtype = "uint64"};
    return encode(id, to_wire(spec));
  }

 private:
  std::string_view take(std::size_t bytes) {
    const std::string_view taken = input_.substr(0, bytes);
    input_.remove_prefix(taken.size());
    return taken;
  }

  template <class Body, class Fill>
  static Frame message(std::uint64_t id, Fill fill) {
    Body body;
    fill(body);
    return encode(id, body);
  }

  void fill(wire::AcquireT& acquire) {
    const std::uint8_t flags = byte();
    acquire.volume = 1 + flags % 2;
    acquire.target = flags / 2 % 4;
    acquire.bulk = (flags & 8) != 0;
    acquire.all_or_nothing = (flags & 16) != 0;
    acquire.wait_for_slots = (flags & 32) == 0;
    acquire.timeout_ms = (flags & 64) != 0 ? 0 : 1000;
    if ((flags & 128) != 0) acquire.visible = std::make_unique<wire::Range>(byte(), byte());
    for (int wants = byte() % 32; wants > 0; --wants) {
      const std::uint8_t more = byte();
      acquire.wants.emplace_back(NodeId::of_brick({}).bits() | byte(), more % 4,
                                 static_cast<Priority>(more / 4 * 1024));
    }
  }

  void fill(wire::BorrowT& borrow) {
    const std::uint8_t flags = byte();
    const auto coord = [&](int limit) {
      return VoxelCoord::per_axis([&](int) { return byte() % limit - 1; });
    };
    borrow.volume = 1 + flags % 2;
    borrow.level = flags / 2 % 4;
    borrow.timeout_ms = (flags & 8) != 0 ? 0 : 1000;
    if ((flags & 16) != 0) borrow.tile = std::make_unique<wire::Coord>(to_wire(coord(43)));
    for (int boxes = byte() % 4; boxes > 0; --boxes) {
      const VoxelCoord lo = coord(43);
      borrow.boxes.push_back(to_wire(VoxelBox{lo, lo + coord(5)}));
    }
  }

  Frame sound_message(std::uint8_t kind, std::uint64_t id) {
    switch (kind) {
      case 2:
        return open(id, byte());
      case 3:
        return message<wire::AcquireT>(id, [&](auto& body) { fill(body); });
      case 4:
        return message<wire::CancelT>(id, [&](auto& body) { body.indices.assign(byte() % 2, byte() % 8); });
      case 5:
        return message<wire::ReleaseT>(id, [&](auto& body) {
          body.leases = std::exchange(leases, {});
          body.leases.resize(byte() % 32);
        });
      case 6:
        return message<wire::CloseT>(id, [&](auto& body) { body.volume = byte(); });
      case 7:
        return message<wire::SetInteractiveT>(id, [&](auto& body) { body.interactive = byte() % 2; });
      case 8:
        return message<wire::EvictT>(id, [&](auto& body) {
          body.path = path_.substr(0, byte());
          body.gpu_only = byte() % 2;
        });
      case 9:
        return message<wire::GetStatsT>(id, [&](auto& body) { body.with_volumes = byte() % 2; });
      case 11:
        return message<wire::ListT>(id, [&](auto& body) { body.path = path_.substr(0, byte()); });
      case 12:
        if (id % 2 == 0) {
          return message<wire::LookUpT>(id, [&](auto& body) {
            for (int boxes = byte() % 4; boxes > 0; --boxes)
              body.boxes.emplace_back(1 + byte() % 2, std::uint32_t{byte()} << byte() % 32, byte() % 4,
                                      byte() % 4, byte(), byte(), byte() % 4, byte() % 4);
          });
        }
        return message<wire::BorrowT>(id, [&](auto& body) { fill(body); });
      case 13:
        return message<wire::ReturnT>(id, [&](auto& body) {
          body.loans.assign(byte() % 3, byte());
          body.used.assign(byte() % 3, {std::uint64_t{byte()} << byte() % 64, byte()});
        });
      default:
        return id % 2 == 0 ? message<wire::GetPreviewT>(id, [&](auto& body) { body.volume = byte(); })
                           : message<wire::GetProgressT>(id, [&](auto& body) { body.volume = byte(); });
    }
  }

  std::string_view input_;
  std::string path_;

 public:
  std::vector<std::uint64_t> leases;  ///< Those that anyone has been granted.
};

struct Peer {
  Descriptor socket;
  FrameReader frames{};

  /// Whatever it was sent, the daemon answers in sound messages. Returns how many have come.
  int listen(Script& script) {
    int messages = 0;
    Descriptor pool;
    for (ssize_t bytes = 0; (bytes = receive_some(socket.get(), frames.space(), pool)) > 0;) {
      frames.commit(static_cast<std::size_t>(bytes));
      for (; const auto payload = frames.next(); ++messages) {
        const auto* answers = verified<wire::Message>(*payload).body_as_Answers();
        if (answers == nullptr || answers->grants() == nullptr) continue;
        for (const wire::Grant* grant : *answers->grants()) script.leases.push_back(grant->lease());
      }
    }
    return messages;
  }
};

}  // namespace

void talk_to_daemon(std::string_view input) try {
  static Daemon daemon;
  Script script(input, daemon.path);
  {
    std::array<Peer, 2> peers{Peer{daemon.connect()}, Peer{daemon.connect()}};
    wire::HelloT hello;
    hello.version = kProtocolVersion;
    // The second must greet and open for itself.
    send_all(peers[0].socket.get(), encode(1, hello));
    send_all(peers[0].socket.get(), script.open(2, 0));
    int replies = 0;
    daemon.run_until([&](const Snapshot&) { return (replies += peers[0].listen(script)) >= 3; });
    if (script.byte() % 2 == 0) send_all(peers[1].socket.get(), encode(1, hello));
    while (!script.done()) {
      const std::uint8_t manner = script.byte();
      send_all(peers[manner % 4 == 3 ? 1 : 0].socket.get(), script.next_message());
      daemon.run_until([&](const Snapshot& now) {
        const QueueDepths& queues = now.cache.queues;
        return manner < 128 || queues.reading_bricks + queues.uploading_bricks + queues.deriving_chunks == 0;
      });
      for (Peer& peer : peers) peer.listen(script);
    }
  }
  daemon.run_until([](const Snapshot& now) {
    return now.cache.clients + now.cache.leases + now.cache.loans + now.cache.open_requests +
               now.readers.waiting_tasks ==
           0;
  });
} catch (const Error& error) {
  throw std::logic_error(std::string("this would have ended the daemon: ") + error.what());
}

void decode_reply(std::string_view input) {
  const VolumeInfo info{.spec = {"/v"},
                        .spacing = {{1, 2, 3}},
                        .spacing_unit = "m",
                        .codec = "gzip",
                        .levels = {{{4, 5, 6}}},
                        .version = {"f"},
                        .format = "HDF5",
                        .arrays = {"a"},
                        .axis_names = {"z"},
                        .transform = Transform(),
                        .world = "RAS"};
  const Preview preview{{1, 1, 2}, {3, 4}};
  const Error error(ErrorCode::changed, "why");
  wire::AnswersT answers;
  answers.grants.resize(2);
  answers.loans.resize(2);
  answers.refusals.emplace_back(std::make_unique<wire::RefusalT>())->failure =
      std::make_unique<wire::FailureT>(to_wire(error));
  const std::array<ReaderOutcome, 4> outcomes{
      {{ReaderOutcome::Steps{{{{{}, std::make_shared<Error>(error)}}, {{PastedBrick()}}}}, {{"0.0.0"}}},
       {ReaderOutcome::Described{info}},
       {preview},
       {ReaderOutcome::Surveyed{std::vector{NodeId()}}}}};
  const auto first = static_cast<unsigned char>(input.empty() ? 0 : input[0]);
  const ReaderOutcome& outcome = outcomes.at(first / 64);
  const std::array sound{encode_outcome(outcome),   encode(1, to_wire(DaemonInfo())),
                         encode(1, to_wire(info)),  encode(1, to_wire(preview)),
                         encode(1, to_wire(error)), encode(1, answers)};

  const std::size_t which = first % sound.size();
  Frame frame = sound[which];
  frame.resize(std::max(frame.size(), input.size() + 7));
  for (std::size_t i = 1; i < input.size(); ++i) frame[i + 7] ^= static_cast<std::byte>(input[i]);
  const Payload payload = std::span(frame).subspan(8);
  if (which == 0) {
    decode_outcome(payload);
    return;
  }
  const auto& message = verified<wire::Message>(payload);
  if (which == 1) from_wire(body_of<wire::WelcomeT>(message));
  if (which == 2) from_wire(body_of<wire::OpenedT>(message));
  if (which == 3) from_wire(body_of<wire::PreviewT>(message));
  if (which == 4) name_of(from_wire(body_of<wire::FailureT>(message)).code());
  if (which == 5) body_of<wire::AnswersT>(message);
}

}  // namespace brickcache::fuzz
