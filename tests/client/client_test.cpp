// The client library against a real daemon, on each back end.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "tests/support/daemon_test.h"

namespace brickcache::test {
namespace {

using namespace std::chrono_literals;
using ClientTest = BackendDaemonTest;

/// 512 bricks of 32: about twice the default pool.
const TestVolume kLarge{VoxelCoord::all(256)};

TEST_P(ClientTest, VolumesOfEveryTypeAreServedAtOnceFromSeveralThreads) {
  start();
  const Client client = connect();
  std::vector<std::future<void>> threads;
  for (std::size_t type = 0; type < kVoxelTypes.size(); ++type) {
    const TestVolume expected{{70, 131, 100}, static_cast<VoxelType>(type), type};
    const std::string path =
        file_of(expected, type % 3 == 0 ? std::nullopt : std::optional(VoxelCoord{7, 50, 33}));
    threads.push_back(std::async(std::launch::async, [=] {
      const Volume volume = client.open({path});
      EXPECT_EQ(volume.info().type, expected.type);
      for (const bool bulk : {false, true, false}) expect_all_bricks(volume, expected, {bulk});
    }));
  }
  for (auto& thread : threads) thread.get();
  EXPECT_GT(figure("/gpu/evictions"), 0U);
  EXPECT_TRUE(reaches("/leases", 0));
}

TEST_P(ClientTest, EveryBrickSizeAndGhostWorks) {
  const TestVolume expected{{40, 256, 270}, VoxelType::uint8};
  const std::string path = file_of(expected, VoxelCoord{1, 256, 270});
  for (const BrickFormat brick : {BrickFormat{16, 0}, {16, 2}, {50, 1}, {64, 0}, {128, 2}, {256, 1}}) {
    SCOPED_TRACE(brick.size);
    start({"--brick", std::to_string(brick.size), "--ghost", std::to_string(brick.ghost), "--gpu-memory",
           "200M"});
    const Volume volume = connect().open({path});
    EXPECT_EQ(volume.acquire({{}}).extent(), brick.extent({}));
    expect_all_bricks(volume, expected, {.bulk = true});
  }
}

TEST_P(ClientTest, ABulkSweepTakesWholeBlocksUnlessAClientDraws) {
  start({"--gpu-memory", "32M"});
  const Client client = connect();
  expect_all_bricks(client.open({file_of(kLarge)}), kLarge, {.bulk = true});
  const std::uint64_t whole = figure("/uploads/whole_block_bricks");
  EXPECT_GT(whole, 256U);
  client.set_interactive(true);
  expect_all_bricks(connect().open({file_of(kLarge)}), kLarge, {.bulk = true});
  EXPECT_EQ(figure("/uploads/whole_block_bricks"), whole);
}

TEST_P(ClientTest, ClientsShareBricksAndTheCacheStaysWarmWithoutThem) {
  start();
  const TestVolume expected{VoxelCoord::all(64)};
  const std::string path = file_of(expected);
  std::filesystem::create_symlink(path, folder_ / "alias");
  expect_all_bricks(connect().open({path}), expected);
  ASSERT_TRUE(reaches("/clients", 1));
  expect_all_bricks(connect().open({folder_ / "alias", "/volume"}), expected);
  EXPECT_EQ(figure("/gpu/misses"), 8U);
  EXPECT_EQ(figure("/gpu/hits"), 8U);
}

TEST_P(ClientTest, ZeroBricksShareOneSlotAndTheGhostLayerCounts) {
  start();
  const TestVolume expected{{32, 32, 128}, VoxelType::float64, 1, {{0, 0, 31}, {32, 32, 96}}};
  const Volume volume = connect().open({file_of(expected)});
  const std::vector<BrickRequest> requests{{{0, 0, 1}}, {{900, 0, 0}}, {{0, 0, 2}}, {{0, 0, 4}}};
  const std::vector<Lease> leases = volume.acquire(requests);
  for (const Lease& lease : leases) EXPECT_TRUE(holds(lease, expected));
  EXPECT_TRUE(leases[0].zero());
  EXPECT_EQ(leases[0].data(), leases[1].data());
  EXPECT_FALSE(leases[2].zero()) << "its ghost layer has voxels";
  EXPECT_FALSE(leases[3].zero()) << "it lies outside, but its ghost layer does not";
  EXPECT_EQ(figure("/leases"), 2U);
}

TEST_P(ClientTest, ALeaseKeepsItsVoxelsUnderPressureAndAfterTheDaemonDies) {
  start();
  const Volume volume = connect().open({file_of(kLarge)});
  const Lease lease = volume.acquire({{1, 2, 3}});
  const TestVolume other{kLarge.shape, VoxelType::uint32, 2};
  expect_all_bricks(connect().open({file_of(other)}), other);
  EXPECT_TRUE(holds(lease, kLarge));

  Batch waiting = volume.acquire_async(requests_for(volume.bricks()));
  daemon_->process().signal(SIGKILL);
  daemon_->process().wait();
  const auto results = all_results(std::move(waiting));
  EXPECT_EQ(results.size(), 512U);
  EXPECT_TRUE(is_error(results.back().error.get(), ErrorCode::disconnected));
  EXPECT_TRUE(fails_with([&] { volume.acquire({{}}); }, ErrorCode::disconnected));
  EXPECT_TRUE(holds(lease, kLarge));
}

INSTANTIATE_FOR_BACKENDS(ClientTest);

class BatchTest : public DaemonTest {
 protected:
  void SetUp() override {
    start();
    volume_ = std::make_unique<Volume>(connect().open({file_of(kLarge)}));
    all_ = requests_for(volume_->bricks());
    quota_ = volume_->info().levels[0].quota_bricks;
  }

  std::unique_ptr<Volume> volume_;
  std::vector<BrickRequest> all_;
  std::size_t quota_ = 0;
};

TEST_F(BatchTest, ACancelledBatchStillHasOneResultForEachRequest) {
  Batch batch = volume_->acquire_async(all_);
  ASSERT_TRUE(reaches("/leases", quota_));
  batch.cancel();
  const auto results = all_results(std::move(batch));
  ASSERT_EQ(results.size(), all_.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(i < quota_ ? holds(results[i].lease, kLarge)
                           : is_error(results[i].error.get(), ErrorCode::cancelled));
  }
}

TEST_F(BatchTest, AnAbandonedBatchGivesBackWhatWasGranted) {
  {
    const Batch batch = volume_->acquire_async(all_);
    ASSERT_TRUE(reaches("/leases", quota_));
  }
  EXPECT_TRUE(reaches("/leases", 0));
  EXPECT_EQ(figure("/requests/open"), 0U);
}

TEST_F(BatchTest, HigherPrioritiesGetTheQuotaFirst) {
  all_.back().priority = 5;
  Batch batch = volume_->acquire_async(all_);
  ASSERT_TRUE(reaches("/leases", quota_));
  batch.cancel();
  const auto results = all_results(std::move(batch));
  EXPECT_TRUE(results.back().lease);
  EXPECT_TRUE(is_error(results[quota_ - 1].error.get(), ErrorCode::cancelled));
}

TEST_F(BatchTest, TheQuotaRefusesWhatCannotFitAndDelaysWhatCan) {
  EXPECT_TRUE(fails_with([&] { volume_->acquire(std::span(all_).first(quota_ + 1)); }, ErrorCode::over_limit,
                         {"quota"}));
  std::vector<Lease> held = volume_->acquire(std::span(all_).first(quota_));
  EXPECT_TRUE(
      fails_with([&] { volume_->acquire(all_.back(), {.timeout = 20ms}); }, ErrorCode::timed_out, {"quota"}));
  EXPECT_TRUE(holds(connect().open(volume_->info().spec).acquire(all_.back()), kLarge))
      << "others are served";

  Batch batch = volume_->acquire_async({&all_.back(), 1});
  EXPECT_TRUE(batch.poll().empty());
  release_all(held);
  EXPECT_FALSE(held.front());
  EXPECT_TRUE(holds(batch.wait().at(0).lease, kLarge));
}

TEST_F(BatchTest, WithNoTimeToWaitOnlyResidentBricksAreGranted) {
  volume_->acquire(all_[40]);
  const auto results = all_results(volume_->acquire_async(all_, {.timeout = 0ms}));
  EXPECT_EQ(std::ranges::count_if(results, [](const BrickResult& result) { return bool(result.lease); }), 1);
  EXPECT_TRUE(holds(results[40].lease, kLarge));
}

TEST_F(BatchTest, WhatAPreloadLoadsIsResidentButNotHeld) {
  const auto some = std::span(all_).first(150);
  for (const BrickResult& result : all_results(volume_->preload(some, Target::host)))
    EXPECT_FALSE(result.error);
  EXPECT_EQ(figure("/gpu/bricks"), 0U);
  all_results(volume_->preload(some, Target::gpu));
  EXPECT_EQ(figure("/host/hits"), 150U);
  EXPECT_EQ(figure("/gpu/bricks"), 150U);
  EXPECT_EQ(figure("/leases"), 0U);
}

TEST_F(BatchTest, ALeaseMovesAndIsReleasedOnce) {
  Lease first = volume_->acquire(all_[0]);
  Lease second = volume_->acquire(all_[1]);
  second = std::move(first);
  EXPECT_TRUE(reaches("/leases", 1));
  EXPECT_TRUE(same_bytes({static_cast<const std::byte*>(second.data()), second.bytes()},
                         kLarge.voxels(second.extent())));
  Voxels too_small(10);
  EXPECT_TRUE(fails_with([&] { second.copy_to_host(too_small); }, ErrorCode::bad_request));
  second.release(nullptr);
  second.release();
  EXPECT_TRUE(fails_with([&] { second.data(); }, ErrorCode::bad_request, {"released"}));
  EXPECT_TRUE(reaches("/leases", 0));
}

TEST_F(BatchTest, AForkedChildCannotReleaseItsParentsLease) {
  Lease lease = volume_->acquire(all_[0]);
  const pid_t child = ::fork();
  if (child == 0) {
    lease.release();
    ::_exit(fails_with([&] { volume_->acquire(all_[1]); }, ErrorCode::disconnected, {"fork"}) ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  const Lease after = volume_->acquire(all_[1]);
  EXPECT_EQ(figure("/leases"), 2U);
}

TEST_F(BatchTest, WrongRequestsAreRefusedAndTheConnectionLives) {
  EXPECT_TRUE(fails_with([&] { volume_->acquire({{0, -1, 0}}); }, ErrorCode::bad_request, {"0,-1,0"}));
  EXPECT_TRUE(fails_with([&] { volume_->acquire({{}, 9}); }, ErrorCode::bad_request, {"level 9"}));
  EXPECT_TRUE(fails_with([&] { volume_->acquire(std::vector<BrickRequest>(kMaxBatchBricks + 1)); },
                         ErrorCode::over_limit));
  EXPECT_TRUE(volume_->acquire(std::vector<BrickRequest>()).empty());
  EXPECT_TRUE(holds(volume_->acquire({{}}), kLarge));
}

}  // namespace
}  // namespace brickcache::test
