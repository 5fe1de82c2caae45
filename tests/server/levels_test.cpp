// Derived levels, value ranges and the cache folder, against a real daemon.
#include <fstream>

#include "tests/support/daemon_test.h"
#include "tests/support/dense_volume.h"
#include "tests/support/test_voxels.h"

namespace brickcache::test {
namespace {

namespace fs = std::filesystem;

class Levels : public DaemonTest {
 protected:
  void SetUp() override { restart(); }

  void restart(std::vector<std::string> options = {"--brick", "16"}) {
    options.insert(options.end(), {"--cache-dir", cache_});
    start(options);
  }

  static void expect_level(const Volume& volume, std::uint16_t level, const DenseVolume& expected) {
    ASSERT_EQ(volume.info().levels[level].shape, expected.shape);
    // With the bricks beyond it, which its last voxels reach with their ghost layer.
    const BrickBox bricks{{}, volume.bricks(level).hi + BrickCoord::all(1)};
    for (Batch batch = volume.acquire_async(requests_for(bricks, level)); !batch.done();) {
      for (const BrickResult& result : batch.wait()) {
        ASSERT_FALSE(result.error) << result.error->what();
        Voxels got(result.lease.bytes());
        result.lease.copy_to_host(got);
        ASSERT_TRUE(same_bytes(got, expected.voxels(result.lease.extent()))) << "level " << level;
      }
    }
  }

  static void expect_levels(const Volume& volume, const DenseVolume& finest) {
    const std::vector<DenseVolume> levels = finest.pyramid(volume.info());
    for (auto level = static_cast<std::uint16_t>(levels.size() - 1); level > 0; --level)
      expect_level(volume, level, levels[level]);
  }

  static BrickRequest coarsest(const Volume& volume) {
    return {{}, static_cast<std::uint16_t>(volume.info().levels.size() - 1)};
  }

  std::vector<fs::path> stored_files() const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(cache_)) {
      if (entry.is_regular_file() && entry.path().filename() != "ledger") files.push_back(entry.path());
    }
    return files;
  }

  std::string cache_ = folder_ / "cache";
  std::string path_ = folder_ / "v.h5";
  TestVolume usual_{{67, 90, 133}};
};

TEST_F(Levels, MeansOfEveryTypeAreExactAtOddSizes) {
  restart({"--brick", "17", "--ghost", "2"});
  for (std::size_t type = 0; type < kVoxelTypes.size(); ++type) {
    SCOPED_TRACE(kVoxelTypes[type].name);
    DenseVolume volume = TestVolume{{35, 19, 75}, static_cast<VoxelType>(type), type, {{}, {35, 19, 40}}};
    if (kVoxelTypes[type].kind == 'f') {
      // Small whole numbers, whose means are exact in any order. Here and there are gaps.
      volume = {volume.shape, volume.type, [](VoxelCoord at) -> long double {
                  return at.x / 2 == 9 || (at.x >= 60 && at.y % 2 == 0)
                             ? NAN
                             : static_cast<float>(test_voxel(1, at.z, at.y, at.x) % 1000) - 500;
                }};
    }
    volume.write(path_, {8, 8, 50});
    expect_levels(connect().open({path_}), volume);
  }
}

TEST_F(Levels, LabelsTakeTheModeAndShareLevelZeroWithMeans) {
  const DenseVolume labels({40, 41, 70}, VoxelType::uint64, [](VoxelCoord at) {
    return static_cast<long double>(test_voxel(1, at.z, at.y, at.x) / 2 % 3 * 0x7000000000000001);
  });
  labels.write(path_, {16, 16, 16});
  expect_levels(connect().open({.path = path_, .labels = true}), labels);
  const std::uint64_t misses = figure("/host/misses");
  const Volume means = connect().open({path_});
  means.acquire({{1, 1, 1}});
  EXPECT_EQ(figure("/host/misses"), misses);
  expect_levels(means, labels);
}

TEST_F(Levels, OnlyTheShortAxesAreHalvedUntilVoxelsAreNearCubes) {
  const DenseVolume volume = TestVolume{{21, 100, 131}};
  volume.write(path_, {1, 100, 131}, {{5, 1, 1}});
  const Volume opened = connect().open({path_});
  std::vector<VoxelCoord> shapes;
  std::ranges::transform(opened.info().levels, std::back_inserter(shapes), &LevelInfo::shape);
  EXPECT_EQ(shapes,
            (std::vector<VoxelCoord>{{21, 100, 131}, {21, 50, 66}, {21, 25, 33}, {11, 13, 17}, {6, 7, 9}}));
  expect_levels(opened, volume);
}

TEST_F(Levels, ARestartComputesNothingAgainButAChangedFileDoes) {
  usual_.write(path_);
  expect_levels(connect().open({path_}), usual_);
  restart();
  expect_levels(connect().open({path_}), usual_);
  EXPECT_EQ(figure("/derived_chunks"), 0U);
  usual_.seed = 2;
  usual_.write(path_);
  expect_levels(connect().open({path_}), usual_);
}

TEST_F(Levels, ADamagedSwappedOrDeletedCacheFolderIsRebuilt) {
  usual_.write(path_);
  expect_levels(connect().open({path_}), usual_);
  EXPECT_EQ(fs::status(cache_ + "/levels-1").permissions(), fs::perms::owner_all);
  const std::vector<std::function<void(const fs::path&)>> harms{
      [](const fs::path& file) { std::fstream(file, std::ios::in | std::ios::out).seekp(40) << "harm"; },
      [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) / 2); },
      [](const fs::path& file) {
        const fs::path other = fs::path(file).replace_filename("01-0-0-0");
        if (other != file) fs::copy_file(other, file, fs::copy_options::overwrite_existing);
      }};
  for (const auto& harm : harms) {
    std::ranges::for_each(stored_files(), harm);
    restart();
    expect_levels(connect().open({path_}), usual_);
  }
  restart();
  const Volume volume = connect().open({path_});
  volume.acquire({{}, 1});
  fs::remove_all(cache_);
  expect_levels(volume, usual_);
}

TEST_F(Levels, PreloadingThemAgainRefillsADeletedCacheFolder) {
  const std::vector<std::string> preload{"preload", file_of(usual_), "--levels", "--socket",
                                         daemon_->socket()};
  run_program("brickcache", preload);
  const std::size_t files = stored_files().size();
  fs::remove_all(cache_);
  ASSERT_EQ(run_program("brickcache", preload).status, 0);
  EXPECT_EQ(stored_files().size(), files);
}

TEST_F(Levels, TheCacheFolderKeepsToItsSizeAndToItsOwnFiles) {
  restart({"--brick", "16", "--cache-size", "1M"});
  fs::create_directories(cache_);
  std::ofstream(cache_ + "/notes") << "not the daemon's";
  for (int i = 0; i < 6; ++i) {
    const Volume volume = connect().open({file_of(usual_)});
    volume.acquire(coarsest(volume));
  }
  std::uint64_t bytes = 0;
  for (const fs::path& file : stored_files()) bytes += fs::file_size(file);
  EXPECT_LE(bytes, 1U << 20);
  EXPECT_GT(bytes, 1U << 17);
  EXPECT_TRUE(fs::exists(cache_ + "/notes"));
}

TEST_F(Levels, ACacheFolderThatCannotBeUsedFailsDerivedBricksAlone) {
  std::ofstream(cache_) << "a file";
  const Volume volume = connect().open({file_of(usual_)});
  EXPECT_TRUE(fails_with([&] { volume.acquire({{}, 1}); }, ErrorCode::system, {"--cache-dir"}));
  EXPECT_TRUE(holds(volume.acquire({{}}), usual_));
  fs::remove(cache_);
  fs::create_directories(cache_ + "/levels-1");
  fs::permissions(cache_ + "/levels-1", fs::perms::all);
  EXPECT_TRUE(fails_with([&] { volume.acquire({{}, 1}); }, ErrorCode::denied, {"private"}));
}

TEST_F(Levels, NothingIsStoredAboveADamagedChunk) {
  const TestVolume intact = write_damaged_volume(path_);
  const Volume volume = connect().open({path_});
  EXPECT_TRUE(fails_with([&] { volume.acquire(coarsest(volume)); }, ErrorCode::unreadable, {"v.h5", "gzip"}));
  const Lease far = volume.acquire({{0, 0, 1}, 1});
  Voxels got(far.bytes());
  far.copy_to_host(got);
  EXPECT_TRUE(same_bytes(got, DenseVolume(intact).coarser(VoxelCoord::all(2)).voxels(far.extent())));
  for (const fs::path& file : stored_files()) {
    EXPECT_THAT(file.filename().string(), testing::Not(testing::AnyOf("01-0-0-8", "02-0-0-4", "05-0-0-0")));
  }
}

TEST_F(Levels, UnwrittenRegionsCostNoReading) {
  restart({"--brick", "64"});
  const TestVolume huge{{10240, 10240, 10241}, VoxelType::uint8};
  TestArray(create_file(path_).get(), dims_of(huge.shape), {H5T_NATIVE_UINT8, {32, 32, 32}})
      .write_box(huge, {{4096, 64, 64}, {4128, 96, 96}});
  const Volume volume = connect().open({path_});
  const BrickRequest top = coarsest(volume);
  EXPECT_EQ(all_results(volume.acquire_async({&top, 1})).at(0).range, (ValueRange{0, 255}));
  // A slow machine may read a window's worth before its survey has ended. The array has 4 million bricks.
  EXPECT_LT(figure("/host/misses"), 5000U);
}

TEST_F(Levels, SlicesAreDerivedInOnePass) {
  restart({"--brick", "32", "--host-memory", "128M"});
  const std::string path = file_of({{512, 500, 500}, VoxelType::uint8}, VoxelCoord{1, 500, 500});
  const Finished preload =
      run_program("brickcache", {"preload", path, "--levels", "--socket", daemon_->socket()});
  EXPECT_THAT(preload.output, testing::HasSubstr("All 5 levels are ready"));
  EXPECT_GT(figure("/host/evictions"), 0U);
  EXPECT_EQ(figure("/derived_chunks"), 512U + 64 + 8 + 1);
  EXPECT_LE(figure("/tiles/misses"), 512U * 5 / 4 + 1) << "one decode for each slice, or nearly";
}

TEST_F(Levels, ARangeLeavesOutNanAndTheOutsideAndOutlivesItsBrick) {
  const DenseVolume volume({16, 16, 64}, VoxelType::float32, [](VoxelCoord at) -> long double {
    return at.x >= 47 || at.y == 3 ? NAN : static_cast<float>(100 + at.x);
  });
  volume.write(path_, {4, 16, 20});
  restart({"--brick", "16", "--gpu-memory", "2M", "--host-memory", "16M"});
  const Volume opened = connect().open({path_});
  const auto requests = requests_for(opened.bricks());
  const auto expect_ranges = [&](const std::vector<BrickResult>& results) {
    EXPECT_EQ(results.at(0).range, (ValueRange{100, 116}));
    EXPECT_EQ(results.at(2).range, (ValueRange{131, 146}));
    EXPECT_TRUE(results.at(3).range.empty());
  };
  expect_ranges(all_results(opened.acquire_async(requests)));

  const TestVolume flood{{100, 256, 256}, VoxelType::float32};
  expect_all_bricks(connect().open({file_of(flood)}), flood);
  const std::uint64_t misses = figure("/host/misses");
  const auto skipped = all_results(opened.acquire_async(requests, {.visible = {{200, 300}}}));
  expect_ranges(skipped);
  EXPECT_TRUE(std::ranges::all_of(skipped,
                                  [](const BrickResult& result) { return result.skipped && !result.lease; }));
  EXPECT_EQ(figure("/host/misses"), misses);
  opened.acquire(requests[0]);
  EXPECT_GT(figure("/host/misses"), misses) << "it had been evicted";
}

TEST_F(Levels, AnInvisibleBrickTakesNoSlotEvenAtItsFirstRead) {
  DenseVolume({16, 16, 64}, VoxelType::int16, [](VoxelCoord at) {
    return at.x == 40 ? 500 : -1000;
  }).write(path_, {16, 16, 16});
  const Volume volume = connect().open({path_});
  const auto results =
      all_results(volume.acquire_async(requests_for(volume.bricks()), {.visible = {{0, 2000}}}));
  for (const BrickResult& result : results) EXPECT_EQ(result.skipped, result.index != 2);
  EXPECT_EQ(figure("/gpu/bricks"), 1U);
}

TEST_F(Levels, ACoarseBricksRangeCoversWhatItsMeansHide) {
  DenseVolume(VoxelCoord::all(100), VoxelType::uint8, [](VoxelCoord at) {
    return at == VoxelCoord{70, 9, 33} ? 200 : 0;
  }).write(path_, {32, 32, 32});
  for (int run = 0; run < 2; ++run, restart()) {
    const Volume volume = connect().open({path_});
    const BrickRequest top = coarsest(volume);
    const auto results = all_results(volume.acquire_async({&top, 1}));
    EXPECT_TRUE(results.at(0).zero);
    EXPECT_EQ(results.at(0).range, (ValueRange{0, 200}));
  }
}

TEST_F(Levels, APreviewHoldsTrueVoxelsFromAllOverAndIsNoLevel) {
  const DenseVolume volume({70, 20, 200}, VoxelType::uint16, [](VoxelCoord at) { return at.z * 256 + at.x; });
  volume.write(path_, {8, 8, 8});
  const Preview preview = connect().open({path_}).preview();
  ASSERT_EQ(preview.shape, (VoxelCoord{64, 20, 64}));
  EXPECT_EQ(preview.values.front(), 1);
  EXPECT_EQ(preview.values.back(), 69 * 256 + 198);
  EXPECT_EQ(figure("/derived_chunks"), 0U);
  expect_levels(connect().open({path_}), volume);
}

}  // namespace
}  // namespace brickcache::test
