// Patches into the caller's own memory, and the way out of a call that waits.
#include <csignal>
#include <future>
#include <list>
#include <random>

#include "client/device_array.h"
#include "client/interrupt_check.h"
#include "proto/tiling.h"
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

Voxels read_of(const Volume& volume, const VoxelBox& box) {
  return read_of(volume, Patches{{&box.lo, 1}, box.shape()});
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
  EXPECT_TRUE(reaches("/loans", 0));
}

TEST_P(Reading, AVolumeOfManyTimesThePoolIsReadByManyThreadsAtOnce) {
  start({"--brick", "16", "--gpu-memory", "4M", "--host-memory", "16M"});
  const TestVolume expected{{450, 200, 210}};
  const Volume volume = connect().open({file_of(expected, VoxelCoord{1, 200, 210})});
  std::vector<std::future<void>> threads(6);
  for (int i = 0; auto& thread : threads) {
    const VoxelBox box = expected.box().grown(3 - i++);
    thread = std::async(std::launch::async,
                        [&, box] { EXPECT_TRUE(same_bytes(read_of(volume, box), expected.voxels(box))); });
  }
}

TEST_P(Reading, ADamagedChunkFailsTheCallAndLeavesNoLoan) {
  start();
  const TestVolume expected = write_damaged_volume(folder_ / "v.h5");
  const Volume volume = connect().open({folder_ / "v.h5"});
  EXPECT_TRUE(fails_with([&] { read_of(volume, expected.box()); }, ErrorCode::unreadable, {"v.h5"}));
  EXPECT_TRUE(reaches("/loans", 0));
  EXPECT_TRUE(same_bytes(read_of(volume, VoxelBox{{}, {9, 9, 200}}), expected.voxels({{}, {9, 9, 200}})));
}

TEST_P(Reading, DamageBetweenTwoPatchesOrTwoStepsFailsNeither) {
  start();
  const TestVolume expected{VoxelCoord::all(32)};
  {
    const TestArray array(
        create_file(folder_ / "v.h5").get(), dims_of(expected.shape),
        {H5T_NATIVE_UINT16, {8, 8, 8}, [](hid_t creation) { H5Pset_deflate(creation, 1); }});
    array.write_box(expected, expected.box());
    array.write_chunk(VoxelCoord::all(8), Voxels(100, std::byte{7}));
  }
  const Volume volume = connect().open({folder_ / "v.h5"});
  const std::array corners{VoxelCoord::all(0), VoxelCoord::all(20)};
  for (const Patches& patches :
       {Patches{corners, VoxelCoord::all(4)}, {{corners.data(), 1}, {32, 32, 2}, {1, 1, 16}}})
    EXPECT_TRUE(same_bytes(read_of(volume, patches), DenseVolume(expected).patches(patches)));
  EXPECT_TRUE(fails_with([&] { read_of(volume, {{corners.data(), 1}, {32, 32, 3}, {1, 1, 15}}); },
                         ErrorCode::unreadable));
}

TEST_P(Reading, AReadDecodesTheChunksThatItTouchesOnceAndUploadsNothing) {
  start();
  const TestVolume expected{{100, 130, 150}};
  const Volume volume = connect().open({file_of(expected)});
  for (const std::int64_t z : {31, 0, 31}) {
    const VoxelBox plane{{z, 0, 0}, {z + 1, 130, 150}};
    EXPECT_TRUE(same_bytes(read_of(volume, plane), expected.voxels(plane)));
  }
  EXPECT_TRUE(same_bytes(read_of(connect().open(volume.info().spec), VoxelBox{{}, {32, 130, 150}}),
                         expected.voxels({{}, {32, 130, 150}})));
  EXPECT_EQ(figure("/tiles/misses"), 25U);
  EXPECT_EQ(figure("/gpu/used_bytes"), 0U);
}

TEST_P(Reading, WhatWasPreloadedIsReadOutOfItsBlocks) {
  start();
  const TestVolume expected{{100, 130, 150}};
  const Volume volume = connect().open({file_of(expected)});
  expect_all_bricks(volume, expected);
  const std::uint64_t decoded = figure("/tiles/misses");
  const VoxelBox box = expected.box().grown(2);
  EXPECT_TRUE(same_bytes(read_of(volume, box), expected.voxels(box)));
  EXPECT_EQ(figure("/tiles/misses"), decoded);
}

TEST_P(Reading, APlaceThatWasReusedIsNotReadAgain) {
  start({"--host-memory", "16M"});
  const TestVolume first{{64, 200, 200}};
  const TestVolume second{{64, 200, 200}, VoxelType::uint16, 2};
  const Volume volume = connect().open({file_of(first)});
  ASSERT_TRUE(same_bytes(read_of(volume, first.box()), first.voxels(first.box())));
  ASSERT_TRUE(reaches("/loans", 0));
  const Client other = connect();
  other.evict(volume.info().spec.path);
  ASSERT_TRUE(same_bytes(read_of(other.open({file_of(second)}), second.box()), second.voxels(second.box())));
  EXPECT_TRUE(same_bytes(read_of(volume, first.box()), first.voxels(first.box())));
}

TEST_P(Reading, ChunksOfAThirdOfTheHostBudgetGiveVoxelsAndBricks) {
  start({"--host-memory", "48M"});
  const TestVolume expected{{300, 256, 256}};
  const Volume volume = connect().open({file_of(expected, VoxelCoord{128, 256, 256})});
  EXPECT_TRUE(same_bytes(read_of(volume, expected.box()), expected.voxels(expected.box())));
  for (const BrickCoord at : {BrickCoord{3, 0, 0}, {9, 7, 7}, {0, 4, 4}})
    EXPECT_TRUE(holds(volume.acquire({at}), expected));
}

TEST_P(Reading, ABrickEarnsASlotWhenMoreOfItHasBeenSentThanASlotHolds) {
  start();
  const TestVolume expected{VoxelCoord::all(64)};
  const Volume volume = connect().open({file_of(expected)});
  const auto send = [&](const VoxelBox& box) {
    const Patches patches{{&box.lo, 1}, box.shape()};
    Voxels got(static_cast<std::size_t>(2 * box.count()));
    backend_ == BackendKind::cuda ? DeviceArray(volume, patches).copy_to_host(got)
                                  : volume.read_to_device(patches, got.data(), got.size(), {});
    EXPECT_TRUE(same_bytes(got, expected.voxels(box)));
  };
  for (std::int64_t z = 0; z < 64; ++z) send({{z, 0, 0}, {z + 1, 64, 64}});
  EXPECT_EQ(figure("/gpu/used_bytes"), 0U);
  send(expected.box());
  ASSERT_TRUE(reaches("/gpu/bricks", 8) && reaches("/requests/open", 0));
  send(expected.box());
  EXPECT_EQ(figure("/gpu/hits"), 8U);
  EXPECT_EQ(figure("/tiles/misses"), 8U);
}

INSTANTIATE_FOR_BACKENDS(Reading);

wire::BorrowT borrow_message(std::uint64_t volume, VoxelCoord tile, const std::vector<VoxelBox>& boxes) {
  wire::BorrowT message;
  message.volume = volume;
  message.tile = std::make_unique<wire::Coord>(to_wire(tile));
  message.timeout_ms = 60'000;
  for (const VoxelBox& box : boxes) message.boxes.push_back(to_wire(box));
  return message;
}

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

TEST_F(ClientCalls, OnlyBoxesWithinOneTileOfTheLevelAreLent) {
  RawClient client(daemon_->socket());
  const std::uint64_t volume = client.prepare(path_).volume;
  const auto borrow = [&](const VoxelBox& box, VoxelCoord tile = VoxelCoord::all(32)) {
    client.ask<wire::AnswersT>(borrow_message(volume, tile, {box}));
  };
  EXPECT_NO_THROW(borrow({VoxelCoord::all(32), VoxelCoord::all(64)}));
  for (const VoxelBox& box : {VoxelBox{{31, 0, 0}, {33, 1, 1}},
                              {{-1, 0, 0}, {0, 1, 1}},
                              {{64, 0, 0}, {65, 1, 1}},
                              {{5, 5, 5}, {5, 6, 6}},
                              {{INT64_MIN, 0, 0}, {INT64_MAX, 1, 1}}})
    EXPECT_TRUE(fails_with([&] { borrow(box); }, ErrorCode::bad_request));
  for (const VoxelCoord tile : {VoxelCoord{}, {16, 32, 32}, {INT64_MAX, 1, 1}})
    EXPECT_TRUE(fails_with([&] { borrow({{}, {1, 1, 1}}, tile); }, ErrorCode::bad_request));
}

TEST_F(ClientCalls, AClientThatReturnsNoLoanSoonGetsNoMore) {
  start({"--host-memory", "16M"});
  RawClient client(daemon_->socket());
  wire::BorrowT message =
      borrow_message(client.prepare(path_).volume, VoxelCoord::all(32), {{{}, {1, 1, 1}}});
  std::uint64_t loans = 0;
  for (; loans < 1000 && client.ask<wire::AnswersT>(message).refusals.empty(); ++loans)
    message.timeout_ms = 100;
  EXPECT_EQ(loans, figure("/host/capacity_bytes") / 2 / 65536);
}

TEST_F(ClientCalls, ClientsThatNeverReturnTheirLoansKeepNobodyFromReading) {
  start({"--host-memory", "16M"});
  const TestVolume expected{{320, 256, 256}};
  const std::string path = file_of(expected);
  std::list<RawClient> stopped;
  for (std::int64_t z = 0; z < 320; z += 32) {
    RawClient& client = stopped.emplace_back(daemon_->socket());
    std::vector<VoxelBox> boxes;
    TileBox{{}, {1, 8, 8}}.for_each([&](TileCoord at) {
      const VoxelCoord lo{z, 32 * at.y, 32 * at.x};
      boxes.push_back({lo, lo + VoxelCoord::all(32)});
    });
    client.ask<wire::AnswersT>(borrow_message(client.prepare(path).volume, VoxelCoord::all(32), boxes));
  }
  const Volume volume = connect().open({path_});
  EXPECT_TRUE(same_bytes(read_of(volume, expected_.box()), expected_.voxels(expected_.box())));
  expect_all_bricks(volume, expected_);
  EXPECT_GT(figure("/loans"), 100U);
  stopped.clear();
  EXPECT_TRUE(reaches("/loans", 0));
}

}  // namespace
}  // namespace brickcache::test
