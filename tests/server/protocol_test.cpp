// Clients that speak the wire protocol by hand, and get it wrong.
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/octree.h"
#include "proto/unix_socket.h"
#include "proto/wire.h"
#include "tests/support/daemon_test.h"

namespace brickcache::test {
namespace {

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
    return ask<wire::WelcomeT>(hello);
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

  bool got_descriptor() const { return bool(pool_); }

 private:
  Descriptor socket_;
  Descriptor pool_;
  FrameReader frames_;
  std::uint64_t id_ = 0;
};

class Protocol : public DaemonTest {
 protected:
  void SetUp() override { start(); }

  /// Whatever one client did, the next is served.
  void TearDown() override {
    expect_all_bricks(connect().open({path_}), expected_);
    DaemonTest::TearDown();
  }

  TestVolume expected_{VoxelCoord::all(40)};
  std::string path_ = file_of(expected_);
};

TEST_F(Protocol, AnotherVersionIsToldBothVersionsAndGetsNoPool) {
  RawClient client(daemon_->socket());
  EXPECT_TRUE(fails_with([&] { client.greet(99); }, ErrorCode::protocol,
                         {"protocol 99", "daemon " + std::to_string(kProtocolVersion)}));
  EXPECT_FALSE(client.got_descriptor());
}

TEST_F(Protocol, NothingIsServedBeforeTheHandshake) {
  RawClient client(daemon_->socket());
  EXPECT_TRUE(fails_with([&] { client.ask<wire::StatsT>(wire::GetStatsT()); }, ErrorCode::protocol));
}

TEST_F(Protocol, BrokenFramingEndsTheServiceButNotTheLeases) {
  for (const Frame& junk : {Frame(64, std::byte{'x'}), make_frame(Frame(64, std::byte{0xff}))}) {
    {
      RawClient client(daemon_->socket());
      ASSERT_EQ(client.ask<wire::AnswersT>(client.prepare(path_)).grants.size(), 1U);
      client.send(junk);
      EXPECT_TRUE(fails_with([&] { client.receive<wire::DoneT>(); }, ErrorCode::protocol));
      EXPECT_TRUE(fails_with([&] { client.receive<wire::DoneT>(); }, ErrorCode::disconnected));
      EXPECT_EQ(figure("/leases"), 1U) << "its kernels may still be running";
    }
    EXPECT_TRUE(reaches("/leases", 0));
  }
}

TEST_F(Protocol, BadRequestsGetTypedErrorsAndTheConnectionLives) {
  RawClient client(daemon_->socket());
  const wire::AcquireT good = client.prepare(path_);
  const auto refused = [&](ErrorCode code, const std::function<void(wire::AcquireT&)>& spoil) {
    wire::AcquireT acquire = good;
    spoil(acquire);
    return fails_with([&] { client.ask<wire::AnswersT>(acquire); }, code);
  };
  EXPECT_TRUE(refused(ErrorCode::bad_request, [](auto& acquire) { acquire.volume = 77; }));
  EXPECT_TRUE(refused(ErrorCode::bad_request, [](auto& acquire) { acquire.target = 9; }));
  EXPECT_TRUE(refused(ErrorCode::bad_request, [](auto& acquire) { acquire.wants.clear(); }));
  EXPECT_TRUE(refused(ErrorCode::bad_request, [](auto& acquire) { acquire.wants = {{0, 0, 0}}; }));
  EXPECT_TRUE(
      refused(ErrorCode::over_limit, [](auto& acquire) { acquire.wants.resize(kMaxBatchBricks + 1); }));
  EXPECT_TRUE(fails_with([&] { client.ask<wire::DoneT>(wire::DoneT()); }, ErrorCode::bad_request));
  for (const std::string& path :
       {std::string("relative.h5"), path_ + '\0' + "x", "/" + std::string(5000, 'a')}) {
    EXPECT_TRUE(
        fails_with([&] { client.ask<wire::OpenedT>(to_wire(VolumeSpec{path})); }, ErrorCode::bad_request));
  }
  EXPECT_EQ(client.ask<wire::AnswersT>(good).grants.size(), 1U);
}

TEST_F(Protocol, AnothersLeaseCannotBeReleased) {
  RawClient owner(daemon_->socket());
  RawClient other(daemon_->socket());
  other.greet();
  wire::ReleaseT release;
  release.leases = {owner.ask<wire::AnswersT>(owner.prepare(path_)).grants.at(0).lease()};
  EXPECT_TRUE(fails_with([&] { other.ask<wire::DoneT>(release); }, ErrorCode::bad_request));
  EXPECT_EQ(figure("/leases"), 1U);
}

TEST_F(Protocol, HalfAMessageHoldsUpNobody) {
  const RawClient client(daemon_->socket());
  client.send(std::span<const std::byte>(encode(1, wire::HelloT())).first(13));
  expect_all_bricks(connect().open({path_}), expected_);
}

TEST_F(Protocol, AClientThatNeverReadsIsDroppedBeforeItFillsTheDaemon) {
  RawClient client(daemon_->socket());
  wire::AcquireT acquire = client.prepare(path_);
  acquire.wants.assign(kMaxBatchBricks, {NodeId::of_brick({9, 9, 9}).bits(), 0, 0});
  for (std::uint64_t id = 100; id < 160; ++id) ASSERT_TRUE(client.send(encode(id, acquire)));
  EXPECT_TRUE(eventually([&] { return daemon_->log().find("unread") != std::string::npos; }));
}

TEST_F(Protocol, TheLimitOnQueuedBricksIsKept) {
  RawClient client(daemon_->socket());
  wire::AcquireT acquire = client.prepare(path_);
  acquire.wants.assign(kMaxBatchBricks, acquire.wants[0]);
  for (std::uint64_t id = 100; id < 105; ++id) client.send(encode(id, acquire));
  EXPECT_TRUE(fails_with(
      [&] {
        for (;;) client.receive<wire::AnswersT>();
      },
      ErrorCode::over_limit));
}

/// Runs `check` as another user, in a child process.
bool as_another_user(const std::function<bool()>& check) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(::setuid(65534) == 0 && check() ? 0 : 1);
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

TEST_F(Protocol, BothSidesRefuseAnotherUser) {
  const std::string socket = daemon_->socket();
  EXPECT_EQ(std::filesystem::status(socket).permissions(), std::filesystem::perms(0600));
  if (::geteuid() != 0) GTEST_SKIP() << "only root can act as another user";
  ASSERT_EQ(::chmod((folder_ / "").c_str(), 0711), 0);
  ASSERT_EQ(::chmod(socket.c_str(), 0666), 0);
  EXPECT_TRUE(as_another_user([&] {
    RawClient client(socket);
    return fails_with([&] { client.greet(); }, ErrorCode::denied) && !client.got_descriptor();
  }));
  EXPECT_TRUE(as_another_user(
      [&] { return fails_with([&] { Client{socket}; }, ErrorCode::denied, {"belongs to user 0"}); }));
}

}  // namespace
}  // namespace brickcache::test
