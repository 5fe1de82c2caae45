// What the daemon does when files are damaged, sparse, changing, or hang their readers.
#include <fcntl.h>
#include <linux/magic.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include <csignal>
#include <fstream>

#include "tests/support/bystander.h"
#include "tests/support/raw_client.h"
#include "util/os/descriptor.h"
#include "util/os/mapping.h"

namespace brickcache::test {
namespace {

namespace fs = std::filesystem;
using Files = DaemonTest;

TEST_F(Files, DamageFailsTheBricksThatItTouchesAndNoOthers) {
  start();
  const TestVolume expected = write_damaged_volume(folder_ / "damaged.h5");
  const Volume volume = connect().open({folder_ / "damaged.h5"});
  for (const bool bulk : {true, false}) {
    for (const BrickResult& result :
         all_results(volume.acquire_async(requests_for(volume.bricks()), {bulk}))) {
      const bool touched = result.index >= 7 && result.index <= 9;
      EXPECT_TRUE(touched ? is_error(result.error.get(), ErrorCode::unreadable, {"damaged.h5", "gzip"})
                          : holds(result.lease, expected))
          << result.index;
    }
  }
  EXPECT_TRUE(fails_with([&] { volume.acquire(requests_for(volume.bricks())); }, ErrorCode::unreadable));
  EXPECT_TRUE(reaches("/leases", 0));
}

TEST_F(Files, WhatCannotBeOpenedIsNamedWithTheCause) {
  start();
  const Client client = connect();
  ASSERT_EQ(::mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  const auto refused = [&](const std::string& path, ErrorCode code, std::string_view cause) {
    return fails_with([&] { client.open({path}); }, code, {path, cause});
  };
  EXPECT_TRUE(refused(folder_ / "absent.h5", ErrorCode::not_found, "No such file"));
  EXPECT_TRUE(refused(folder_ / "", ErrorCode::unsupported, "folder"));
  EXPECT_TRUE(refused(folder_ / "pipe", ErrorCode::unsupported, "regular"));
  TestArray(create_file(folder_ / "wide.h5").get(), {9, 4096, 4096}, {.chunk = {8, 4096, 4096}});
  EXPECT_TRUE(refused(folder_ / "wide.h5", ErrorCode::over_limit, "--host-memory 768M"));
}

TEST_F(Files, TheUnwrittenPartsOfAHugeArrayCostNoReading) {
  start();
  const TestVolume expected{{10240, 10240, 10241}, VoxelType::uint8};
  const VoxelBox written{{10176, 10176, 10176}, expected.shape};
  TestArray(create_file(folder_ / "huge.h5").get(), dims_of(expected.shape), {H5T_NATIVE_UINT8, {32, 32, 32}})
      .write_box(expected, written);
  const Volume volume = connect().open({folder_ / "huge.h5"});
  EXPECT_TRUE(holds(volume.acquire({{319, 319, 320}}), expected));
  // A slow machine may not have finished the survey for the first request, but it soon has.
  std::int64_t layer = 0;
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t decodes = figure("/tiles/misses");
    ++layer;
    const auto leases = volume.acquire(requests_for({{4 * layer, 0, 0}, {4 * layer + 1, 2, 4}}));
    return std::ranges::all_of(leases, &Lease::zero) && figure("/tiles/misses") == decodes;
  }));
  EXPECT_EQ(volume.acquire(requests_for({{300, 0, 0}, {301, 200, 300}})).size(), 60000U);
  EXPECT_FALSE(volume.acquire({{317, 318, 318}}).zero()) << "its ghost layer was written";
}

TEST_F(Files, AChangedFileIsNeverStaleAndNeverMixed) {
  start();
  const Bystander bystander(daemon_->socket());
  const Client client = connect();
  const TestVolume before{{32, 32, 1024}};
  const TestVolume after{before.shape, before.type, 2};
  const std::vector<std::function<void(const std::string&)>> changes{
      [&](const std::string& path) { fs::rename(file_of(after), path); },
      [&](const std::string& path) {
        // In place, at the same size, with the modification time put back.
        const auto modified = fs::last_write_time(path);
        std::fstream(path, std::ios::in | std::ios::out | std::ios::binary) << contents_of(file_of(after));
        fs::last_write_time(path, modified);
      }};
  for (const auto& change : changes) {
    const std::string path = file_of(before);
    const Volume old = client.open({path});
    EXPECT_TRUE(holds(old.acquire({{}}), before));
    change(path);
    expect_all_bricks(client.open({path}), after);
    EXPECT_TRUE(holds(old.acquire({{}}), before));
    EXPECT_TRUE(fails_with([&] { old.acquire({{0, 0, 30}}); }, ErrorCode::changed, {path}));
  }
}

TEST_F(Files, ARewriteRightAfterAnOpenIsNoticed) {
  start();
  const Client client = connect();
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const TestVolume expected{{4, 4, 4}, VoxelType::uint8, seed};
    expected.write(folder_ / "busy.h5");
    ASSERT_TRUE(holds(client.open({folder_ / "busy.h5"}).acquire({{}}), expected));
  }
}

TEST_F(Files, WritesThroughAMappingAreNoticed) {
  struct statfs system{};
  ASSERT_EQ(::statfs((folder_ / "").c_str(), &system), 0);
  if (system.f_type == TMPFS_MAGIC || system.f_type == OVERLAYFS_SUPER_MAGIC) {
    GTEST_SKIP() << "this file system keeps no trace of them";
  }
  start();
  const std::string path = file_of({{4, 4, 4}, VoxelType::uint8}, std::nullopt);
  const Mapping file(Descriptor(::open(path.c_str(), O_RDWR | O_CLOEXEC)), Mapping::Access::write);
  for (std::uint64_t seed = 2; seed < 5; ++seed) {
    const TestVolume expected{{4, 4, 4}, VoxelType::uint8, seed};
    std::ranges::copy(expected.voxels(expected.box()), file.bytes().last(64).begin());
    EXPECT_TRUE(holds(connect().open({path}).acquire({{}}), expected));
  }
}

TEST_F(Files, RetryingAnOpenThatHangsTakesOneReader) {
  ::setenv("no_proxy", "*", 1);
  start({"--read-timeout", "5"});
  // A server that never answers.
  const Descriptor server(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  ASSERT_TRUE(::bind(server.get(), generic, size) == 0 && ::listen(server.get(), 16) == 0 &&
              ::getsockname(server.get(), generic, &size) == 0);
  const std::string url = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port)) + "/v";
  RawClient client(daemon_->socket());
  client.greet();
  for (std::uint64_t id = 10; id < 22; ++id) client.send(encode(id, to_wire(VolumeSpec{url})));
  const TestVolume healthy{VoxelCoord::all(40)};
  expect_all_bricks(connect().open({file_of(healthy)}), healthy);
  for (int i = 0; i < 12; ++i)
    EXPECT_TRUE(
        fails_with([&] { client.receive<wire::OpenedT>(); }, ErrorCode::unreadable, {"more than 5 s"}));
  EXPECT_EQ(figure("/readers/lost"), 1U);
}

TEST_F(Files, ThousandsOfDifferentErrorsWithLongPathsAllArrive) {
  start({"--brick", "16", "--ghost", "0"});
  fs::path deep = folder_ / "";
  for (int i = 0; i < 15; ++i) deep /= std::string(250, 'd');
  fs::create_directories(deep);
  {
    const TestArray array(
        create_file(deep / "v.h5").get(), {16, 16, 32000},
        {H5T_NATIVE_UINT64, {16, 16, 16}, [](hid_t creation) { H5Pset_deflate(creation, 1); }});
    for (std::int64_t x = 0; x < 32000; x += 16) array.write_chunk({0, 0, x}, Voxels(8));
  }
  const Volume volume = connect().open({deep / "v.h5"});
  for (const BrickResult& result : all_results(volume.preload(requests_for(volume.bricks()), Target::host))) {
    ASSERT_TRUE(is_error(result.error.get(), ErrorCode::unreadable, {"v.h5", "gzip"}));
  }
}

TEST_F(Files, ATruncatedOrDeletedFileGivesAnErrorNotZeros) {
  start();
  const Bystander bystander(daemon_->socket());
  for (const bool deleted : {false, true}) {
    const std::string path = file_of({VoxelCoord::all(64)}, std::nullopt);
    const Volume volume = connect().open({path});
    deleted ? void(fs::remove(path)) : fs::resize_file(path, 4096);
    EXPECT_TRUE(fails_with([&] { volume.acquire({{1, 1, 1}}); }, ErrorCode::changed));
  }
}

TEST_F(Files, AFileIsNotLockedAndNothingIsWrittenBesideIt) {
  start();
  const Bystander bystander(daemon_->socket());
  const TemporaryFolder data;
  const TestVolume expected{VoxelCoord::all(40)};
  expected.write(data / "v.h5");
  const Volume volume = connect().open({data / "v.h5"});
  expect_all_bricks(volume, expected);
  const Descriptor file(::open((data / "v.h5").c_str(), O_RDWR | O_CLOEXEC));
  EXPECT_EQ(::flock(file.get(), LOCK_EX | LOCK_NB), 0);
  expect_all_bricks(connect().open({data / "v.h5"}), expected);
  ::flock(file.get(), LOCK_UN);
  EXPECT_NO_THROW(owned(H5Fopen((data / "v.h5").c_str(), H5F_ACC_RDWR, H5P_DEFAULT)));
  EXPECT_EQ(std::distance(fs::directory_iterator(data / ""), {}), 1);
}

/// A volume whose one reader is stopped, so that the next read hangs in it.
class StoppedReader : public DaemonTest {
 protected:
  Volume open_and_stop_reader(std::vector<std::string> options = {}) {
    options.insert(options.end(), {"--host-memory", "64M"});
    start(options);
    Volume volume = connect().open({file_of(expected_)});
    EXPECT_EQ(readers().size(), 1U) << "that budget has room for no more";
    reader_ = readers().at(0);
    ::kill(reader_, SIGSTOP);
    return volume;
  }

  TestVolume expected_{VoxelCoord::all(20)};
  pid_t reader_ = 0;
};

TEST_F(StoppedReader, IsKilledAndCostsOneRequest) {
  const Volume volume = open_and_stop_reader({"--read-timeout", "5"});
  EXPECT_TRUE(fails_with([&] { volume.acquire({{}}); }, ErrorCode::unreadable, {".h5", "more than 5 s"}));
  EXPECT_NE(::kill(reader_, 0), 0) << "it was reaped before its memory was given up";
  EXPECT_TRUE(holds(volume.acquire({{}}), expected_));
}

TEST_F(StoppedReader, IsReplacedIfItDies) {
  const Volume volume = open_and_stop_reader();
  Batch batch = volume.acquire_async(requests_for(volume.bricks()));
  ASSERT_TRUE(reaches("/tiles/misses", 1));
  ::kill(reader_, SIGKILL);
  EXPECT_TRUE(holds(batch.wait().at(0).lease, expected_));
  EXPECT_EQ(figure("/readers/lost"), 1U);
}

TEST_F(StoppedReader, DiesWithTheDaemon) {
  open_and_stop_reader();
  daemon_->process().signal(SIGKILL);
  EXPECT_TRUE(
      eventually([&] { return contents_of("/proc/" + std::to_string(reader_) + "/cmdline").empty(); }));
}

}  // namespace
}  // namespace brickcache::test
