// Clients that speak the wire protocol by hand, and get it wrong.
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/bystander.h"
#include "tests/support/raw_client.h"

namespace brickcache::test {
namespace {

class Protocol : public DaemonTest {
 protected:
  void SetUp() override {
    start();
    bystander_.emplace(daemon_->socket());
  }

  /// Whatever one client did, the next is served.
  void TearDown() override {
    bystander_.reset();
    expect_all_bricks(connect().open({path_}), expected_);
    DaemonTest::TearDown();
  }

  TestVolume expected_{VoxelCoord::all(40)};
  std::string path_ = file_of(expected_);
  std::optional<Bystander> bystander_;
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
      EXPECT_EQ(connect().evict(path_).held_bricks, 1U) << "its kernels may still be running";
    }
    EXPECT_TRUE(eventually([&] { return connect().evict(path_).held_bricks == 0; }));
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
  EXPECT_EQ(connect().evict(path_).held_bricks, 1U);
}

TEST_F(Protocol, ABrickWantedTwiceIsLeasedTwiceAndASecondReleaseFreesNothing) {
  RawClient client(daemon_->socket());
  wire::AcquireT acquire = client.prepare(path_);
  acquire.wants.push_back(acquire.wants[0]);
  acquire.all_or_nothing = true;
  const std::vector grants = client.ask<wire::AnswersT>(acquire).grants;
  ASSERT_EQ(grants.size(), 2U);
  EXPECT_EQ(grants[0].offset(), grants[1].offset());
  wire::ReleaseT release;
  release.leases = {grants[0].lease(), grants[0].lease()};
  EXPECT_TRUE(fails_with([&] { client.ask<wire::DoneT>(release); }, ErrorCode::bad_request, {"1 of"}));
  EXPECT_EQ(connect().evict(path_).held_bricks, 1U);
  // The next lease takes the place of the first in the daemon's table.
  acquire.wants = {{NodeId::of_brick({0, 0, 1}).bits(), 0, 0}};
  client.ask<wire::AnswersT>(acquire);
  EXPECT_TRUE(fails_with([&] { client.ask<wire::DoneT>(release); }, ErrorCode::bad_request, {"2 of"}));
  EXPECT_EQ(connect().evict(path_).held_bricks, 2U);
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
  bystander_.reset();  // A child of a process with threads may do very little.
  ASSERT_EQ(::chmod((folder_ / "").c_str(), 0711), 0);
  ASSERT_EQ(::chmod(socket.c_str(), 0666), 0);
  EXPECT_TRUE(as_another_user([&] {
    RawClient client(socket);
    return fails_with([&] { client.greet(); }, ErrorCode::denied) && !client.got_descriptor();
  }));
  EXPECT_TRUE(as_another_user(
      [&] { return fails_with([&] { Client{socket}; }, ErrorCode::denied, {"belongs to user 0"}); }));
}

TEST_F(Protocol, WhatAnotherUserPlantsAtTheDefaultPathIsNotUsed) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can act as another user";
  bystander_.reset();
  const TemporaryFolder runtime;
  const std::string planted = runtime / "brickcache/socket";
  std::filesystem::permissions(runtime / "", std::filesystem::perms::all);
  ASSERT_EQ(::seteuid(65534), 0);
  std::filesystem::create_directory(runtime / "brickcache");
  const Descriptor impostor = listen_at(planted);
  ASSERT_EQ(::seteuid(0), 0);
  const auto by_default = [&](const std::string& program, const std::string& argument) {
    ChildProcess process({"/usr/bin/env", "-u", "BRICKCACHE_SOCKET", "XDG_RUNTIME_DIR=" + runtime / ".",
                          sibling_program(program), argument},
                         runtime / "log", runtime / "log");
    EXPECT_EQ(process.wait(), 1);
    return contents_of(runtime / "log");
  };
  EXPECT_THAT(by_default("brickcache", "stats"), testing::HasSubstr("belongs to user 65534"));
  char overheard = 0;
  EXPECT_EQ(::read(Descriptor(::accept(impostor.get(), nullptr, nullptr)).get(), &overheard, 1), 0);
  EXPECT_THAT(by_default("brickcached", "--config=/dev/null"),
              testing::HasSubstr("not a folder private to this user"));
}

}  // namespace
}  // namespace brickcache::test
