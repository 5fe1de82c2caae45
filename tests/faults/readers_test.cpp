// Files that crash or hang their readers.
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <list>

#include "tests/faults/fault_test.h"
#include "tests/support/raw_client.h"

namespace brickcache::test {
namespace {

using namespace std::chrono_literals;

class Readers : public FaultTest {
 protected:
  TestVolume expected_{{32, 32, 32 * 200}};
  std::string path_ = file_of(expected_);
};

TEST_F(Readers, AChunkThatCrashesThemCostsTwoHoweverOftenItIsAskedFor) {
  start_with_faults();
  const Bystander bystander(daemon_->socket());
  const Volume volume = connect().open({path_});
  set_trap(Trap::crash, path_, std::filesystem::file_size(path_) - 1000);
  for (int round = 0; round < 10; ++round) {
    connect().evict(path_);
    for (const BrickResult& result :
         all_results(volume.acquire_async(requests_for({{0, 0, 180}, {1, 1, 200}})))) {
      // The brick before the last has its ghost layer in that chunk.
      EXPECT_TRUE(result.index >= 18
                      ? is_error(result.error.get(), ErrorCode::unreadable, {path_, "crashed its reader"})
                      : holds(result.lease, expected_))
          << result.index;
    }
  }
  EXPECT_EQ(figure("/readers/lost"), 2U);
}

TEST_F(Readers, AFileThatAlwaysCrashesThemIsLeftAloneAndLaterTriedAgain) {
  start_with_faults();
  const Bystander bystander(daemon_->socket());
  const Client client = connect();
  const Volume volume = client.open({path_});
  set_trap(Trap::crash, path_);
  for (const BrickResult& result : all_results(volume.acquire_async(requests_for(volume.bricks()))))
    ASSERT_TRUE(is_error(result.error.get(), ErrorCode::unreadable, {path_}));
  for (int i = 0; i < 100; ++i)
    ASSERT_TRUE(fails_with([&] { client.open({path_}); }, ErrorCode::unreadable, {path_}));
  EXPECT_LT(figure("/readers/lost"), 25U) << "of 300 tries";
  faults().trap = Trap::none;
  expected_.write(path_, VoxelCoord::all(32));
  EXPECT_TRUE(eventually(
      [&] { return !fails_with([&] { client.open({path_}); }, ErrorCode::unreadable, {"left alone"}); }));
  EXPECT_TRUE(holds(client.open({path_}).acquire({{}}), expected_));
}

TEST_F(Readers, AFileThatHangsThemInEveryChannelFailsOnlyItsOwnBricks) {
  start_with_faults({"--read-timeout", "5"});
  const Bystander bystander(daemon_->socket());
  // Two of its chunks would be all that may be decoded at once.
  const std::string path = folder_ / "channels.h5";
  TestArray(create_file(path).get(), {6, 4, 1024, 1365},
            {H5T_NATIVE_UINT32, {1, 1, 1024, 1365}, [](hid_t creation) {
               H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY);
               H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
             }});
  const Client client = connect();
  std::vector<Volume> channels;
  channels.reserve(6);
  for (std::uint64_t channel = 0; channel < 6; ++channel)
    channels.push_back(client.open({.path = path, .axes = "czyx", .channel = channel}));
  set_trap(Trap::hang, path, 1 << 20);
  std::vector<Batch> batches;
  batches.reserve(channels.size());
  for (const Volume& channel : channels)
    batches.push_back(channel.acquire_async(requests_for({{}, {1, 1, 1}}, 0, kVisiblePriority)));
  ASSERT_TRUE(something_hangs());
  EXPECT_TRUE(bystander.is_served());
  EXPECT_EQ(figure("/readers/lost"), 0U) << "it did not have to wait for the timeout";
  ASSERT_TRUE(eventually([&] { return figure("/readers/lost") > 0; }));
  faults().trap = Trap::none;
  EXPECT_TRUE(is_error(batches[0].wait().at(0).error.get(), ErrorCode::unreadable, {path, "more than 5 s"}));
}

TEST_F(Readers, AFileThatHangsThemAtEveryTimePointLeavesBlocksForOthers) {
  start_with_faults({"--host-memory", "64M"});
  const std::string path = folder_ / "series.raw";
  std::ofstream(path).close();
  std::filesystem::resize_file(path, std::uint64_t{64} * 256 * 256 * 256 * 2);
  const Client client = connect();
  std::list<Volume> times;
  for (std::uint64_t time = 0; time < 64; ++time) {
    times.push_back(client.open(
        {.path = path, .axes = "tzyx", .time = time, .shape = {64, 256, 256, 256}, .dtype = "uint16"}));
  }
  const TestVolume other{VoxelCoord::all(256)};
  const Volume healthy = connect().open({file_of(other)});
  set_trap(Trap::hang, path);
  std::list<Batch> batches;
  for (const Volume& time : times) batches.push_back(time.acquire_async(requests_for({{}, {1, 1, 1}})));
  ASSERT_TRUE(something_hangs());
  client.stats_json();
  EXPECT_GT(figure("/host/used_bytes"), figure("/host/capacity_bytes") / 2);
  EXPECT_TRUE(holds(healthy.acquire({{1, 1, 1}}, {.timeout = std::chrono::seconds(20)}), other));
}

TEST_F(Readers, AHungReadHoldsUpNoOtherOfItsProcessNotEvenOneOfTheLargestChunksForAHeap) {
  start_with_faults({"--host-memory", "96M"});
  const TestVolume large{{256, 256, 512}};
  const TestVolume other{{124, 128, 128}};
  const std::string hung_path = file_of(large, VoxelCoord{16, 256, 256});
  const Client client = connect();
  const Volume hung = client.open({hung_path});
  const Volume healthy = client.open({file_of(other, other.shape)});
  const auto reads_right = [](const Volume& volume, const TestVolume& expected) {
    const VoxelCoord corner;
    Voxels got(volume.bytes_of({{&corner, 1}, expected.shape}));
    volume.read({{&corner, 1}, expected.shape}, got);
    return same_bytes(got, expected.voxels(expected.box()));
  };
  set_trap(Trap::hang, hung_path, 1 << 20);
  auto waiting = std::async(std::launch::async, reads_right, hung, large);
  ASSERT_TRUE(something_hangs());
  EXPECT_TRUE(reads_right(healthy, other));
  EXPECT_EQ(figure("/readers/lost"), 0U) << "it did not have to wait for the timeout";
  faults().trap = Trap::none;
  EXPECT_TRUE(waiting.get());
}

TEST_F(Readers, TheHungOpensOfAClientThatHasGoneHoldUpNobody) {
  start_with_faults();
  set_trap(Trap::hang, path_);
  {
    RawClient client(daemon_->socket());
    client.greet();
    for (std::uint64_t id = 10; id < 50; ++id) {
      const std::string name = folder_ / ("name-" + std::to_string(id));
      std::filesystem::create_symlink(path_, name);
      client.send(encode(id, to_wire(VolumeSpec{name})));
    }
    ASSERT_TRUE(eventually([&] { return faults().hanging == 16; }));
    EXPECT_THAT(connect().stats_json(), testing::HasSubstr(R"("stage":"opening")"));
  }
  EXPECT_TRUE(reaches("/queues/opening", 0));
  const Bystander newcomer(daemon_->socket());
  EXPECT_EQ(figure("/readers/lost"), 0U);
}

TEST_F(Readers, OpensThatHangLeaveRoomForOthers) {
  start_with_faults();
  set_trap(Trap::hang, path_);
  std::vector<std::future<void>> opens;
  for (int i = 0; i < 6; ++i) {
    const std::string name = folder_ / ("name-" + std::to_string(i));
    std::filesystem::create_symlink(path_, name);
    opens.push_back(std::async(std::launch::async, [this, name] { connect().open({name}); }));
  }
  EXPECT_TRUE(eventually([&] { return faults().hanging == 6; }));
  {
    const Bystander newcomer(daemon_->socket());
  }
  faults().trap = Trap::none;
  for (auto& open : opens) open.get();
  EXPECT_EQ(figure("/readers/lost"), 0U);
}

TEST_F(Readers, OneThatStartsAsTheDaemonDiesDoesNotTakeUpItsTask) {
  start_with_faults();
  set_trap(Trap::hang, path_);
  faults().hold_starting_readers = true;
  for (const pid_t reader : readers()) ::kill(reader, SIGKILL);
  ASSERT_TRUE(reaches("/readers/running", 0));
  RawClient client(daemon_->socket());
  client.greet();
  client.send(encode(10, to_wire(VolumeSpec{path_})));
  ASSERT_TRUE(eventually([&] { return faults().held_reader != 0; }));
  ASSERT_TRUE(reaches("/readers/busy", 1));
  daemon_->process().signal(SIGKILL);
  daemon_->process().wait();
  faults().hold_starting_readers = false;
  EXPECT_TRUE(eventually([&] { return has_ended(faults().held_reader) || faults().hanging > 0; }));
  EXPECT_EQ(faults().hanging, 0);
}

// A traced process cannot be reaped until its tracer lets it. To the daemon that is what a reader in a dead
// mount looks like.
TEST_F(Readers, OneThatCannotBeKilledDelaysNeitherAnswersNorTheDaemonsEnd) {
  start_with_faults({"--read-timeout", "5", "--host-memory", "64M"});  // For one reader.
  const Client client = connect();
  const pid_t reader = readers().at(0);
  if (::ptrace(PTRACE_SEIZE, reader, nullptr, nullptr) != 0) GTEST_SKIP() << "tracing is not allowed here";
  set_trap(Trap::hang, path_);
  EXPECT_TRUE(fails_with([&] { client.open({path_}); }, ErrorCode::unreadable, {"does not answer"}));
  EXPECT_TRUE(fails_with([&] { client.open({path_}); }, ErrorCode::unreadable, {"stuck"}));
  EXPECT_EQ(figure("/readers/stuck"), 1U);
  {
    const Bystander newcomer(daemon_->socket());
  }
  daemon_->process().signal(SIGTERM);
  EXPECT_TRUE(eventually([&] { return !daemon_->process().running(); }));
  ::waitpid(reader, nullptr, __WALL);
  EXPECT_EQ(daemon_->process().wait(), 0);
}

TEST_F(Readers, OneThatCannotBeKilledKeepsItsBlockUntilItHasEnded) {
  start_with_faults({"--read-timeout", "5", "--host-memory", "64M"});
  const Client client = connect();
  const Volume volume = client.open({path_});
  const pid_t reader = readers().at(0);
  if (::ptrace(PTRACE_SEIZE, reader, nullptr, nullptr) != 0) GTEST_SKIP() << "tracing is not allowed here";
  set_trap(Trap::hang, path_);
  EXPECT_TRUE(fails_with([&] { volume.acquire({{}}, {.timeout = 500ms}); }, ErrorCode::timed_out));
  EXPECT_TRUE(reaches("/readers/stuck", 1));
  client.evict();
  EXPECT_GT(figure("/host/used_bytes"), 0U);
  faults().trap = Trap::none;
  ::waitpid(reader, nullptr, __WALL);
  EXPECT_TRUE(reaches("/host/used_bytes", 0));
  EXPECT_TRUE(holds(volume.acquire({{}}), expected_));
}

}  // namespace
}  // namespace brickcache::test
