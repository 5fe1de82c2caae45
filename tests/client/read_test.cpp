// Patches into the caller's own memory, and the way out of a call that waits.
#include <csignal>
#include <future>
#include <random>

#include "client/interrupt_check.h"
#include "tests/support/daemon_test.h"
#include "tests/support/dense_volume.h"
#include "tests/support/raw_client.h"

namespace brickcache::test {
namespace {

Voxels read_of(const Volume& volume, const Patches& patches) {
  Voxels got(volume.bytes_of(patches), std::byte{0xee});
  volume.read(patches, got);
  return got;
}

class Reading : public BackendDaemonTest {};

TEST_P(Reading, RandomPatchesWithAnyStepAreTheVolumesVoxelsAndZeroBeyondIt) {
  std::mt19937 random(1);
  for (const VoxelType type : {VoxelType::uint8, VoxelType::int16, VoxelType::float32, VoxelType::uint64}) {
    start({"--brick", "17", "--ghost", std::to_string(width_of(type) % 3)});
    const DenseVolume expected = TestVolume{{45, 60, 71}, type, 1, {{}, {40, 40, 40}}};
    expected.write(folder_ / "v.h5", VoxelCoord::all(20));
    const Volume volume = connect().open({folder_ / "v.h5"});
    const auto between = [&](int lo, int hi) {
      return VoxelCoord::per_axis([&](int) { return std::uniform_int_distribution(lo, hi)(random); });
    };
    for (int round = 0; round < 25; ++round) {
      const std::vector corners{between(-20, 70), between(-20, 70), between(0, 30)};
      const VoxelCoord step = round % 5 == 0 ? between(-25, 25) : between(-2, 2);
      const Patches patches{corners, between(1, 24),
                            VoxelCoord::per_axis([&](int i) { return step[i] == 0 ? 1 : step[i]; })};
      ASSERT_TRUE(same_bytes(read_of(volume, patches), expected.patches(patches))) << "round " << round;
    }
  }
  EXPECT_TRUE(reaches("/leases", 0));
}

TEST_P(Reading, AVolumeOfManyTimesThePoolIsReadByManyThreadsAtOnce) {
  start({"--brick", "16", "--gpu-memory", "4M"});
  const TestVolume expected{{150, 200, 210}};
  const Volume volume = connect().open({file_of(expected, VoxelCoord{1, 200, 210})});
  std::vector<std::future<void>> threads(6);
  for (int i = 0; auto& thread : threads) {
    const VoxelBox box = expected.box().grown(3 - i++);
    thread = std::async(std::launch::async, [&, box] {
      EXPECT_TRUE(same_bytes(read_of(volume, {{&box.lo, 1}, box.shape()}), expected.voxels(box)));
    });
  }
}

TEST_P(Reading, ADamagedChunkFailsTheCallAndLeavesNoLease) {
  start();
  const TestVolume expected = write_damaged_volume(folder_ / "v.h5");
  const Volume volume = connect().open({folder_ / "v.h5"});
  const VoxelCoord corner;
  EXPECT_TRUE(
      fails_with([&] { read_of(volume, {{&corner, 1}, expected.shape}); }, ErrorCode::unreadable, {"v.h5"}));
  EXPECT_TRUE(reaches("/leases", 0));
  EXPECT_TRUE(same_bytes(read_of(volume, {{&corner, 1}, {9, 9, 200}}), expected.voxels({{}, {9, 9, 200}})));
}

INSTANTIATE_FOR_BACKENDS(Reading);

class ClientCalls : public DaemonTest {
 protected:
  void SetUp() override { start(); }

  TestVolume expected_{VoxelCoord::all(64)};
  std::string path_ = file_of(expected_);
};

TEST_F(ClientCalls, PatchesThatCannotBeAreRefused) {
  const Volume volume = connect().open({path_});
  const VoxelCoord corner;
  const VoxelCoord far{INT64_MIN, 0, 0};
  const VoxelCoord one = VoxelCoord::all(1);
  for (const Patches& patches :
       {Patches{{&corner, 1}, {1, -1, 1}}, {{&corner, 1}, one, {1, 1, 0}}, {{&corner, 1}, one, one, 9}})
    EXPECT_TRUE(fails_with([&] { volume.bytes_of(patches); }, ErrorCode::bad_request));
  for (const Patches& patches :
       {Patches{{&far, 1}, one}, {{&corner, 1}, VoxelCoord::all(1 << 30)}, {{&corner, 1}, one, far}})
    EXPECT_TRUE(fails_with([&] { volume.bytes_of(patches); }, ErrorCode::over_limit));
  EXPECT_TRUE(fails_with([&] { volume.read({{&corner, 1}, one}, {}); }, ErrorCode::bad_request, {"2 bytes"}));
}

TEST_F(ClientCalls, AnInterruptEndsThemEvenIfTheDaemonIsStoppedAndWhatItGrantsLaterGoesBack) {
  const Client client = connect();
  const Volume volume = client.open({path_});
  expect_all_bricks(volume, expected_);
  client.stats_json();
  daemon_->process().signal(SIGSTOP);
  {
    const InterruptCheck check([] { throw std::domain_error("enough"); });
    EXPECT_THROW(volume.acquire(requests_for(volume.bricks())), std::domain_error);
    EXPECT_THROW(client.open({path_}), std::domain_error);
  }
  daemon_->process().signal(SIGCONT);
  EXPECT_TRUE(eventually([&] {
    const std::string stats = client.stats_json(true);
    return figure_in(stats, "/leases") == 0 && stats.find(R"("handles":1)") != std::string::npos &&
           figure_in(stats, "/readers/busy") == 0;
  }));
  expect_all_bricks(volume, expected_);
}

TEST_F(ClientCalls, TheDaemonCopiesOnlyWhatFitsItsSlotThePoolAndTheWindow) {
  RawClient client(daemon_->socket());
  const std::uint64_t pool_bytes = client.greet().pool_bytes;
  const auto copy = [&](const wire::Part& part, std::uint8_t width = 2) {
    client.ask<wire::DoneT>(wire::CopyOutT{{}, width, {part}});
  };
  EXPECT_NO_THROW(copy({0, kWindowBytes - 2, {33, 33, 33}, {1, 1, 1}}));
  for (const wire::Part& part : {wire::Part{0, kWindowBytes - 1, {}, {1, 1, 1}},
                                 {0, UINT64_MAX, {}, {1, 1, 1}},
                                 {pool_bytes - 2, 0, {}, {1, 1, 1}},
                                 {0, 0, {33, 0, 0}, {2, 1, 1}},
                                 {0, 0, {0, -1, 0}, {1, 1, 1}},
                                 {0, 0, {}, {1, 1, INT64_MAX}}})
    EXPECT_TRUE(fails_with([&] { copy(part); }, ErrorCode::bad_request));
  EXPECT_TRUE(fails_with([&] { copy({0, 0, {}, {1, 1, 1}}, 3); }, ErrorCode::bad_request));
}

}  // namespace
}  // namespace brickcache::test
