// Clients that die, stop or want too much, and a daemon that dies under its clients.
#include <csignal>
#include <future>
#include <map>

#include "tests/faults/fault_test.h"
#include "tests/support/raw_client.h"

namespace brickcache::test {
namespace {

using namespace std::chrono_literals;

class Clients : public FaultTest {
 protected:
  TestVolume expected_{{128, 160, 192}};
  std::string path_ = file_of(expected_);
};

std::vector<wire::Want> wants_for(const BrickBox& bricks, std::uint16_t level = 0) {
  std::vector<wire::Want> wants;
  bricks.for_each([&](BrickCoord at) { wants.emplace_back(NodeId::of_brick(at).bits(), level, 0); });
  return wants;
}

TEST_F(Clients, OneThatIsKilledInAnyStateLeavesNothingBehind) {
  start_with_faults({"--quota", "1M"});
  const Bystander bystander(daemon_->socket());
  const auto hang_on = [&](RawClient& client, const auto& message) {
    set_trap(Trap::hang, path_);
    client.send(encode(99, message));
    EXPECT_TRUE(something_hangs());
  };
  using Enter = std::function<void(RawClient&, wire::AcquireT)>;
  const std::map<std::string, Enter> states{
      {"half a message",
       [&](RawClient& client, const wire::AcquireT& acquire) {
         client.send(std::span<const std::byte>(encode(99, acquire)).first(20));
       }},
      {"opening", [&](RawClient& client,
                      const wire::AcquireT&) { hang_on(client, to_wire(VolumeSpec{path_, "volume"})); }},
      {"previewing",
       [&](RawClient& client, const wire::AcquireT& acquire) {
         wire::GetPreviewT preview;
         preview.volume = acquire.volume;
         hang_on(client, preview);
       }},
      {"reading", hang_on},
      {"deriving",
       [&](RawClient& client, wire::AcquireT acquire) {
         acquire.wants = wants_for({{}, {1, 1, 1}}, 2);
         hang_on(client, acquire);
       }},
      {"gathering",
       [&](RawClient& client, wire::AcquireT acquire) {
         client.ask<wire::AnswersT>(acquire);
         acquire.wants.emplace_back(NodeId::of_brick({3, 4, 5}).bits(), 0, 0);
         acquire.all_or_nothing = true;
         hang_on(client, acquire);
       }},
      {"waiting for quota, with grants unread",
       [&](RawClient& client, wire::AcquireT acquire) {
         acquire.wants = wants_for({{}, {4, 5, 6}});
         client.send(encode(99, acquire));
         EXPECT_TRUE(eventually([&] { return connect().evict(path_).held_bricks == 13; }));
       }},
      {"holding",
       [&](RawClient& client, const wire::AcquireT& acquire) { client.ask<wire::AnswersT>(acquire); }}};
  for (const auto& [state, enter] : states) {
    SCOPED_TRACE(state);
    // A new file has nothing in the cache folder.
    path_ = file_of(expected_);
    std::optional<RawClient> client(daemon_->socket());
    enter(*client, client->prepare(path_));
    EXPECT_TRUE(bystander.is_served());
    kill_as_a_process(client->socket(), [&] { client.reset(); });
    EXPECT_TRUE(reaches("/clients", 2));
    EXPECT_TRUE(reaches("/requests/open", 0)) << "though its reader still hangs";
    faults().trap = Trap::none;
    EXPECT_TRUE(eventually([&] { return connect().evict(path_).held_bricks == 0; }));
    const Volume again = connect().open({path_});
    for (const Lease& lease : again.acquire(requests_for({{2, 3, 4}, {4, 5, 6}})))
      EXPECT_TRUE(holds(lease, expected_));
  }
}

TEST_F(Clients, OneThatStopsWithItsQuotaKeepsItsVoxelsAndHoldsUpNobody) {
  start({"--gpu-memory", "8M"});
  const Bystander bystander(daemon_->socket());
  const Volume stopped = connect().open({path_});
  std::vector<BrickRequest> bricks = requests_for(stopped.bricks());
  // It does not look at this batch again, which goes on waiting for more.
  const std::vector<Lease> held =
      stopped.acquire(std::span(bricks).first(stopped.info().levels[0].quota_bricks));
  const Batch waiting = stopped.acquire_async(bricks, {.timeout = 1h});
  const TestVolume other{expected_.shape, VoxelType::float32, 5};
  expect_all_bricks(connect().open({file_of(other)}), other);
  EXPECT_GT(figure("/gpu/evictions"), 50U);
  for (const Lease& lease : held) EXPECT_TRUE(holds(lease, expected_));
}

TEST_F(Clients, TwoThatEachWantMostOfThePoolTakeTurnsOrAreRefusedAtOnce) {
  start({"--gpu-memory", "8M"});
  const auto most_of_the_pool = [&](const Volume& volume, bool from_the_end) {
    std::vector<BrickRequest> bricks = requests_for(volume.bricks());
    if (from_the_end) std::ranges::reverse(bricks);
    bricks.resize(volume.info().levels[0].gpu_capacity_bricks * 2 / 3);
    return volume.acquire(bricks);
  };
  EXPECT_TRUE(fails_with([&] { most_of_the_pool(connect().open({path_}), false); }, ErrorCode::over_limit,
                         {"quota"}));

  start({"--gpu-memory", "8M", "--quota", "8M"});
  const Bystander bystander(daemon_->socket());
  const auto take_turns = [&](bool from_the_end) {
    const Volume volume = connect().open({path_});
    for (int turn = 0; turn < 4; ++turn) {
      for (const Lease& lease : most_of_the_pool(volume, from_the_end)) ASSERT_TRUE(holds(lease, expected_));
    }
  };
  auto other = std::async(std::launch::async, take_turns, true);
  take_turns(false);
  other.get();
}

TEST_F(Clients, WhenTheDaemonIsKilledEveryWaitingCallFailsAndTheyCanReconnect) {
  start_with_faults();
  const Client client = connect();
  const Volume volume = client.open({path_});
  const Lease held = volume.acquire({{}});
  set_trap(Trap::hang, path_);
  std::vector<std::future<bool>> calls;
  for (const auto& call : std::vector<std::function<void()>>{
           [&] { volume.acquire({{3, 4, 5}}, {.timeout = 1h}); }, [&] { volume.preview(); },
           [&] { client.open({path_, "volume"}); }}) {
    calls.push_back(std::async(std::launch::async,
                               [call]() -> bool { return fails_with(call, ErrorCode::disconnected); }));
  }
  ASSERT_TRUE(eventually([&] { return faults().hanging >= 3; }));
  const std::vector<pid_t> orphans = readers();
  daemon_->process().signal(SIGKILL);
  for (auto& call : calls) EXPECT_TRUE(call.get());
  for (const pid_t reader : orphans) {
    EXPECT_TRUE(eventually([&] { return has_ended(reader); }))
        << faults().hanging << " have hung\n"
        << contents_of("/proc/" + std::to_string(reader) + "/status");
  }
  start();
  expect_all_bricks(connect().open({path_}), expected_);
  EXPECT_TRUE(holds(held, expected_));
}

TEST_F(Clients, OneWhoseSocketTheDaemonCannotReadKeepsItsLeases) {
  start_with_faults();
  {
    const Client client = connect();
    const Lease held = client.open({path_}).acquire({{}});
    faults().arm(Call::receive, 0, true);
    EXPECT_TRUE(fails_with([&] { client.stats_json(); }, ErrorCode::system, {"cannot read"}));
    faults().arm(Call::none);
    EXPECT_EQ(connect().evict().held_bricks, 1U);
  }
  EXPECT_TRUE(eventually([&] { return connect().evict().held_bricks == 0; }));
}

}  // namespace
}  // namespace brickcache::test
