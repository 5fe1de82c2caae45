// A cache folder that is full, read-only, cut off, deleted or shared. tests/server/levels_test.cpp damages
// its entries.
#include <sched.h>
#include <sys/mount.h>

#include <csignal>
#include <future>

#include "tests/faults/fault_test.h"
#include "tests/support/dense_volume.h"

namespace brickcache::test {
namespace {

namespace fs = std::filesystem;

class CacheFolder : public FaultTest {
 protected:
  std::vector<std::string> options() const {
    return {"--device", "host",    "--gpu-memory", "16M",         "--host-memory",
            "256M",     "--brick", "16",           "--cache-dir", cache_};
  }

  /// Throws what a brick fails with.
  void expect_derived(const Client& client, const std::string& path) const {
    const Volume volume = client.open({path});
    client.evict(path);
    for (std::uint16_t level = 2; level > 0; --level) {
      for (const Lease& lease : volume.acquire(requests_for(volume.bricks(level), level))) {
        Voxels got(lease.bytes());
        lease.copy_to_host(got);
        ASSERT_TRUE(same_bytes(got, (level == 1 ? half_ : quarter_).voxels(lease.extent())));
      }
    }
  }

  /// A real disk of 1 MiB, which only this process and its children see. Empty if it may not have one.
  Handle<const char*> mount_small_disk() const {
    fs::create_directory(cache_);
    if (::unshare(CLONE_NEWNS) != 0 || ::mount("", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        ::mount("tmpfs", cache_.c_str(), "tmpfs", 0, "size=1m") != 0)
      return {};
    return {cache_.c_str(), [](const char* path) { ::umount2(path, MNT_DETACH); }};
  }

  void fill_disk() const { std::ofstream(cache_ + "/others", std::ios::app) << std::string(1 << 20, 'x'); }

  std::string cache_ = folder_ / "cache";
  TestVolume expected_{{60, 64, 70}};
  DenseVolume half_ = DenseVolume(expected_).coarser(VoxelCoord::all(2));
  DenseVolume quarter_ = half_.coarser(VoxelCoord::all(2));
  std::string path_ = file_of(expected_);
};

TEST_F(CacheFolder, OnAFullDiskItMakesRoomOrFailsDerivedBricksAlone) {
  const auto disk = mount_small_disk();
  if (disk.get() == nullptr) GTEST_SKIP() << "mounting is not allowed here";
  start(options());
  const Bystander bystander(daemon_->socket());
  fill_disk();
  EXPECT_TRUE(fails_with([&] { expect_derived(connect(), path_); }, ErrorCode::system,
                         {"disk is full", "--cache-dir"}));
  expect_all_bricks(connect().open({path_}), expected_);
  EXPECT_FALSE(connect().open({path_}).preview().values.empty());

  fs::remove(cache_ + "/others");
  for (int i = 0; i < 4; ++i) expect_derived(connect(), file_of(expected_));
  fill_disk();
  expect_derived(connect(), path_);
}

TEST_F(CacheFolder, OnAReadOnlyDiskWhatIsThereIsServed) {
  const auto disk = mount_small_disk();
  if (disk.get() == nullptr) GTEST_SKIP() << "mounting is not allowed here";
  start(options());
  expect_derived(connect(), path_);
  daemon_.reset();
  ASSERT_EQ(::mount("", cache_.c_str(), nullptr, MS_REMOUNT | MS_RDONLY, nullptr), 0);
  start(options());
  const Bystander bystander(daemon_->socket());
  expect_derived(connect(), path_);
  EXPECT_TRUE(fails_with([&] { expect_derived(connect(), file_of(expected_)); }, ErrorCode::system,
                         {"Read-only", "--cache-dir"}));
}

TEST_F(CacheFolder, WhatAKilledDaemonOrAPowerCutLeftIsNotBelieved) {
  start(options());
  expect_derived(connect(), path_);
  daemon_->process().signal(SIGKILL);
  fs::resize_file(cache_ + "/levels-1/ledger", 9);
  std::vector<fs::path> entries;
  for (const auto& entry : fs::recursive_directory_iterator(cache_)) {
    if (entry.is_regular_file() && entry.path().filename() != "ledger") entries.push_back(entry.path());
  }
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const std::uintmax_t bytes = fs::file_size(entries[i]);
    // Not renamed yet; renamed but empty; and of the right length, but with its end never written.
    if (i % 3 == 0)
      fs::rename(entries[i], fs::path(entries[i]).replace_filename("00-" + std::to_string(i) + ".part"));
    if (i % 3 == 1) fs::resize_file(entries[i], 0);
    if (i % 3 == 2) {
      fs::resize_file(entries[i], bytes / 2);
      fs::resize_file(entries[i], bytes);
    }
  }
  start(options());
  const Bystander bystander(daemon_->socket());
  expect_derived(connect(), path_);
  EXPECT_EQ(figure("/derived_chunks"), entries.size());
}

TEST_F(CacheFolder, TwoDaemonsDeriveIntoItAtOnceWhileItIsDeleted) {
  start(options());
  const PrivateDaemon second(options());
  const Bystander bystander(daemon_->socket());
  for (int round = 0; round < 6; ++round) {
    auto ours = std::async(std::launch::async, [&] { expect_derived(connect(), path_); });
    auto theirs = std::async(std::launch::async, [&] { expect_derived(Client(second.socket()), path_); });
    std::this_thread::sleep_for(std::chrono::milliseconds(4 * round));
    // Deleting takes many steps, and each could cost a request one of its few tries.
    std::error_code absent;
    fs::rename(cache_, folder_ / ("deleted-" + std::to_string(round)), absent);
    ours.get();
    theirs.get();
  }
  expect_derived(connect(), path_);
  const Client other(second.socket());
  const std::uint64_t derived = figure_in(other.stats_json(), "/derived_chunks");
  expect_derived(other, path_);
  EXPECT_EQ(figure_in(other.stats_json(), "/derived_chunks"), derived) << "each uses what the other has made";
}

}  // namespace
}  // namespace brickcache::test
