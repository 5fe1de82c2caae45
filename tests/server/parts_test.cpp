// Handles to volumes that are made of many files, or of a stream that must be unpacked.
#include <libdeflate.h>

#include <filesystem>
#include <fstream>

#include "tests/support/daemon_test.h"

namespace brickcache::test {
namespace {

void write_bytes(const std::string& path, const Voxels& bytes) {
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

/// A Zarr of eight chunks in a row, each of four bricks. The parameter is how many other files it has.
class ZarrParts : public DaemonTest, public testing::WithParamInterface<int> {
 protected:
  ZarrParts() {
    std::filesystem::create_directory(path_);
    std::ofstream(path_ + "/.zarray")
        << R"({"zarr_format": 2, "shape": [32, 32, 1024], "chunks": [32, 32, 128], "dtype": "<u2"})";
    for (std::int64_t chunk = 0; chunk < 8; ++chunk) write_chunk(before_, chunk);
    std::ofstream(path_ + "/stray").close();
    for (int i = 0; i < GetParam(); ++i)
      std::filesystem::create_hard_link(path_ + "/stray", path_ + "/stray" + std::to_string(i));
    start();
  }

  std::string chunk_path(std::int64_t chunk) const { return path_ + "/0.0." + std::to_string(chunk); }
  void write_chunk(const TestVolume& volume, std::int64_t chunk) const {
    write_bytes(chunk_path(chunk), volume.voxels({{0, 0, 128 * chunk}, {32, 32, 128 * (chunk + 1)}}));
  }
  static BrickRequest inside(std::int64_t chunk) { return {{0, 0, 4 * chunk + 1}}; }

  std::string path_ = folder_ / "v.zarr";
  TestVolume before_{{32, 32, 1024}};
  TestVolume after_{{32, 32, 1024}, VoxelType::uint16, 2};
};

TEST_P(ZarrParts, AnOlderHandleGetsOldVoxelsOrAnErrorButNeverNewOnesOrFill) {
  const Client client = connect();
  const Volume old = client.open({path_});
  EXPECT_TRUE(holds(old.acquire(inside(0)), before_));
  write_chunk(after_, 0);
  write_chunk(after_, 3);
  std::filesystem::remove(chunk_path(6));
  EXPECT_TRUE(fails_with([&] { old.acquire(inside(3)); }, ErrorCode::changed));

  const Volume fresh = client.open({path_});
  EXPECT_TRUE(holds(fresh.acquire(inside(0)), after_));
  EXPECT_TRUE(holds(fresh.acquire(inside(3)), after_));
  EXPECT_TRUE(fresh.acquire(inside(6)).zero());
  EXPECT_TRUE(holds(old.acquire(inside(0)), before_));
  for (const int chunk : {3, 6})
    EXPECT_TRUE(fails_with([&] { old.acquire(inside(chunk)); }, ErrorCode::changed)) << chunk;
}

TEST_P(ZarrParts, AChangeThatNobodyHasReadReachesOnlyTheHandlesOpenedAfterIt) {
  const Client client = connect();
  const Volume old = client.open({path_});
  EXPECT_TRUE(holds(old.acquire(inside(0)), before_));
  write_chunk(after_, 3);
  const Volume fresh = client.open({path_});
  EXPECT_TRUE(fails_with([&] { old.acquire(inside(3)); }, ErrorCode::changed));
  EXPECT_TRUE(holds(fresh.acquire(inside(3)), after_));
  EXPECT_TRUE(fails_with([&] { old.acquire(inside(3)); }, ErrorCode::changed)) << "nor once it is resident";
}

TEST_P(ZarrParts, AHandleThatIsOpenedAgainAsAnOlderOneNeverShowsANewerChunk) {
  const VolumeVersion version = connect().open({path_}).info().version;
  start();
  EXPECT_TRUE(holds(connect().reopen({path_}, version).acquire(inside(3)), before_));
  write_chunk(after_, 3);
  const auto read_as_before = [&] { return connect().reopen({path_}, version).acquire(inside(3)); };
  // Very many files are not checked again for it, so it still finds the chunk that was cached.
  EXPECT_TRUE(GetParam() > 0 ? holds(read_as_before(), before_)
                             : fails_with(read_as_before, ErrorCode::changed));
  EXPECT_TRUE(holds(connect().open({path_}).acquire(inside(3)), after_));
  EXPECT_TRUE(fails_with(read_as_before, ErrorCode::changed));
  start();
  EXPECT_TRUE(fails_with(read_as_before, ErrorCode::changed));
}

INSTANTIATE_TEST_SUITE_P(FewAndVeryMany, ZarrParts, testing::Values(0, 20'001));

using Streams = DaemonTest;

TEST_F(Streams, TheFirstOpenTellsHowFarItHasUnpacked) {
  start();
  const TestVolume volume{{128, 512, 512}, VoxelType::uint8};
  const Voxels plain = volume.voxels(volume.box());
  const Handle<libdeflate_compressor*> compressor(libdeflate_alloc_compressor(1), libdeflate_free_compressor);
  Voxels stream(libdeflate_gzip_compress_bound(compressor.get(), plain.size()));
  stream.resize(
      libdeflate_gzip_compress(compressor.get(), plain.data(), plain.size(), stream.data(), stream.size()));
  write_bytes(folder_ / "v.raw.gz", stream);

  const Client client = connect();
  const VolumeSpec spec{.path = folder_ / "v.raw.gz", .shape = {128, 512, 512}, .dtype = "uint8"};
  std::vector<std::uint64_t> left;
  const auto note = [&](std::uint64_t bytes) { left.push_back(bytes); };
  EXPECT_TRUE(holds(client.open(spec, note).acquire({{3, 15, 15}}), volume));
  ASSERT_EQ(left.size(), 2U);
  EXPECT_GT(left[0], left[1]);
  client.open(spec, note);
  EXPECT_EQ(left.size(), 2U);
}

TEST(DefaultSocket, ARuntimeFolderThatIsMissingIsPassedOver) {
  ::setenv("XDG_RUNTIME_DIR", "/run/user/of-another-machine", 1);
  EXPECT_EQ(default_socket_folder(), "/tmp/brickcache-" + std::to_string(::geteuid()));
}

}  // namespace
}  // namespace brickcache::test
