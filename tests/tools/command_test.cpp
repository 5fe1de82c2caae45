// The brickcache command, run as a user runs it.
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>

#include "proto/byte_size.h"
#include "tests/support/daemon_test.h"
#include "tools/harness/synthetic.h"

namespace brickcache::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

class Command : public DaemonTest {
 protected:
  void SetUp() override { start(); }

  Finished run(std::vector<std::string> arguments) const {
    arguments.insert(arguments.end(), {"--socket", daemon_->socket()});
    return run_program("brickcache", arguments);
  }

  void expect_npy(const std::string& description, std::span<const std::byte> voxels) const {
    const std::string file = contents_of(output_);
    ASSERT_THAT(file, StartsWith(std::string("\x93NUMPY\x01\x00\x76\x00", 10) + description));
    EXPECT_EQ(file.at(127), '\n');
    EXPECT_TRUE(same_bytes(std::as_bytes(std::span(file)).subspan(128), voxels));
  }

  /// Starts the command while other clients lease every slot, and interrupts it once it waits.
  Finished interrupt(const std::string& command, const std::vector<std::string>& options) {
    std::vector<std::string> line{sibling_program("brickcache"), "--socket", daemon_->socket(), command,
                                  file_of({VoxelCoord::all(64)})};
    line.insert(line.end(), options.begin(), options.end());
    const Volume first = connect().open({file_of({VoxelCoord::all(256)})});
    const auto requests = requests_for(first.bricks());
    std::vector<Batch> hoards;
    hoards.reserve(3);
    for (std::size_t i = 0; i < 3; ++i) {
      hoards.push_back(
          connect().open(first.info().spec).acquire_async(std::span(requests).subspan(150 * i, 150)));
    }
    const std::uint64_t slots = first.info().levels[0].gpu_capacity_bricks;
    EXPECT_TRUE(reaches("/leases", slots));
    ChildProcess process(line, folder_ / "out", folder_ / "err");
    EXPECT_TRUE(reaches("/requests/open", 450 - slots + 8));
    process.signal(SIGINT);
    const int status = process.wait();
    EXPECT_EQ(figure("/requests/cancelled"), 8U);
    return {status, contents_of(folder_ / "out"), contents_of(folder_ / "err")};
  }

  TemporaryFolder outputs_;
  std::string output_ = outputs_ / "out.npy";
};

TEST_F(Command, InfoDescribesTheVolume) {
  const std::string path = file_of({{70, 131, 261}, VoxelType::int16});
  const json info = json::parse(run({"info", path, "--json"}).output);
  EXPECT_EQ(info.at("shape"), json({70, 131, 261}));
  EXPECT_EQ(info.at("dtype"), "int16");
  EXPECT_TRUE(info.at("spacing").is_null());
  EXPECT_EQ(info.at("levels").at(0).at("shape"), info.at("shape"));
  EXPECT_THAT(run({"info", fs::relative(path)}).output,
              AllOf(HasSubstr("70 x 131 x 261"), HasSubstr("3 x 5 x 9 bricks")));
}

TEST_F(Command, ANameWithControlCharactersOrBrokenUtf8StaysText) {
  const std::string path = folder_ / "a\x1b[2J\xff{}.h5";
  EXPECT_THAT(run({"info", path}).errors, HasSubstr("a\\x1b[2J"));
  TestVolume{{2, 2, 2}}.write(path);
  EXPECT_THAT(run({"info", path}).output, HasSubstr("a\\x1b[2J"));
  EXPECT_TRUE(json::accept(run({"info", path, "--json"}).output));
}

TEST_F(Command, ReadWritesARegionAsNpy) {
  const TestVolume volume{{70, 131, 261}, VoxelType::float32, 1, {{}, {70, 70, 70}}};
  const std::string path = file_of(volume);
  ASSERT_EQ(run({"read", path, "-o", output_}).status, 0);
  expect_npy("{'descr': '<f4', 'fortran_order': False, 'shape': (70, 131, 261), }",
             volume.voxels(volume.box()));
  ASSERT_EQ(run({"read", path, "--region", "60:, 63:66, :250", "-o", output_}).status, 0);
  expect_npy("{'descr': '<f4', 'fortran_order': False, 'shape': (10, 3, 250), }",
             volume.voxels({{60, 63, 0}, {70, 66, 250}}));
}

TEST_F(Command, ReadStreamsAnOutputLargerThanItsMemory) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer's allocator cannot be capped";
  const TestVolume volume{{300, 700, 1500}, VoxelType::uint8};
  const std::string path = file_of(volume, VoxelCoord{1, 700, 1500});
  ChildProcess process(
      {"/bin/sh", "-c", R"(ulimit -d 150000 && exec "$@")", "sh", sibling_program("brickcache"), "read", path,
       "-o", output_, "--socket", daemon_->socket()},
      folder_ / "log", folder_ / "log");
  ASSERT_EQ(process.wait(), 0) << contents_of(folder_ / "log");
  expect_npy("{'descr': '|u1'", volume.voxels(volume.box()));
  EXPECT_LE(figure("/tiles/misses"), 450U) << "300 slices, each wanted by many blocks";
}

TEST_F(Command, BrickWritesOneSlotWithItsGhostLayer) {
  const TestVolume volume{VoxelCoord::all(70)};
  ASSERT_EQ(run({"brick", file_of(volume), "--at", "0,1,2", "-o", output_}).status, 0);
  expect_npy("{'descr': '<u2', 'fortran_order': False, 'shape': (34, 34, 34), }",
             volume.voxels({{-1, 31, 63}, {33, 65, 97}}));
}

TEST_F(Command, AFailedReadLeavesNoOutputAndKeepsAnOlderOne) {
  write_damaged_volume(folder_ / "damaged.h5");
  const Finished failed = run({"read", folder_ / "damaged.h5", "-o", output_});
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.errors, HasSubstr("damaged.h5"));
  EXPECT_TRUE(fs::is_empty(outputs_ / ""));
  std::ofstream(output_) << "older";
  EXPECT_EQ(run({"read", folder_ / "damaged.h5", "-o", output_}).status, 1);
  EXPECT_EQ(contents_of(output_), "older");
}

TEST_F(Command, AnOutputThatCannotFitIsRefusedBeforeAnyReading) {
  TestArray(create_file(folder_ / "huge.h5").get(), {1 << 18, 1 << 18, 1 << 18}, {.chunk = {64, 64, 64}});
  EXPECT_THAT(run({"read", folder_ / "huge.h5", "-o", output_}).errors, HasSubstr("needs 32.0 PiB"));
}

TEST_F(Command, WrongCallsExitWithTwoAndSayWhy) {
  const std::string path = file_of({{70, 8, 8}});
  const std::string before = contents_of(path);
  fs::create_symlink(path, folder_ / "link.npy");
  for (const auto& [options, cause] : std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{"-o", output_, "--region", "0:71,0:1,0:1"}, "70 x 8 x 8"},
           {{"-o", output_, "--region", "5:5,:,:"}, "empty"},
           {{"-o", output_, "--region", "0:1,0:1"}, "Z0:Z1"},
           {{"-o", output_, "--region", "0:1,0:1,-1:1"}, "'-1'"},
           {{"-o", output_, "--level", "9"}, "level 9"},
           {{"-o", output_, "--level", "65536"}, "too large"},
           {{"-o", output_, "--time", "1"}, "time point 1"},
           {{"-o", path}, "end the name in .npy"},
           {{"-o", folder_ / "link.npy"}, "own file"},
           {{"-o", outputs_ / ""}, "regular file"},
           {{}, "--output"}}) {
    std::vector<std::string> arguments{"read", path};
    arguments.insert(arguments.end(), options.begin(), options.end());
    const Finished failed = run(arguments);
    EXPECT_EQ(failed.status, 2) << cause;
    EXPECT_THAT(failed.errors, HasSubstr(cause));
  }
  EXPECT_TRUE(fs::is_empty(outputs_ / ""));
  EXPECT_EQ(contents_of(path), before);
}

TEST_F(Command, WithNoDaemonTheErrorSaysHowToStartOne) {
  const Finished failed = run_program("brickcache", {"stats", "--socket", folder_ / "none"});
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.errors, HasSubstr("brickcached --socket"));
}

TEST_F(Command, PreloadWarmsTheCacheAndSaysWhenTheRegionExceedsIt) {
  const std::string path = file_of({VoxelCoord::all(256)});
  const Finished fits = run({"preload", path, "--region", "0:64,:,:"});
  EXPECT_THAT(fits.output, HasSubstr("Loaded 128 bricks"));
  EXPECT_EQ(fits.errors, "");
  EXPECT_EQ(figure("/gpu/bricks"), 128U);
  EXPECT_EQ(run({"preload", path, "--to", "host"}).errors, "");
  EXPECT_EQ(figure("/gpu/bricks"), 128U);

  const Finished exceeds = run({"preload", path});
  EXPECT_EQ(exceeds.status, 0);
  EXPECT_THAT(exceeds.errors, AllOf(HasSubstr("exceeds the GPU cache"), HasSubstr("--gpu-memory")));
  EXPECT_GT(figure("/gpu/evictions"), 0U);
  EXPECT_EQ(figure("/leases"), 0U);
}

TEST_F(Command, PreloadLoadsWhatItCanOfADamagedVolumeAndFails) {
  write_damaged_volume(folder_ / "damaged.h5");
  const Finished failed = run({"preload", folder_ / "damaged.h5"});
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.errors, HasSubstr("3 of 16 bricks failed"));
  EXPECT_EQ(figure("/gpu/bricks"), 13U);
}

TEST_F(Command, CtrlCCancelsAPreload) {
  const Finished stopped = interrupt("preload", {});
  EXPECT_EQ(stopped.status, 1);
  EXPECT_THAT(stopped.errors, HasSubstr("cancelled"));
}

TEST_F(Command, CtrlCLeavesNoPartOfARead) {
  const std::string path = folder_ / "endless.raw";
  std::ofstream(path).close();
  fs::resize_file(path, kGiB);
  ChildProcess process({sibling_program("brickcache"), "--socket", daemon_->socket(), "read", path, "--shape",
                        "1024,1024,1024", "--dtype", "uint8", "-o", output_},
                       folder_ / "out", folder_ / "err");
  ASSERT_TRUE(eventually([&] { return figure("/tiles/misses") > 0; }));
  daemon_->process().signal(SIGSTOP);
  EXPECT_FALSE(fs::is_empty(outputs_ / ""));
  process.signal(SIGINT);
  EXPECT_EQ(process.wait(), 1);
  daemon_->process().signal(SIGCONT);
  EXPECT_TRUE(fs::is_empty(outputs_ / ""));
}

TEST_F(Command, StatsAreShownAsATableOrAsJsonOnceOrRepeatedly) {
  EXPECT_THAT(run({"stats"}).output, AllOf(HasSubstr("host back end"), HasSubstr("gpu slots")));
  EXPECT_EQ(figure_in(run({"stats", "--json"}).output, "/gpu/budget_bytes"), 16 * kMiB);
  ChildProcess watch(
      {sibling_program("brickcache"), "stats", "--watch", "--json", "--socket", daemon_->socket()},
      folder_ / "out", folder_ / "err");
  EXPECT_TRUE(eventually([&] { return std::ranges::count(contents_of(folder_ / "out"), '\n') >= 2; }));
  watch.signal(SIGINT);
  EXPECT_EQ(watch.wait(), 0);
}

TEST_F(Command, AGeneratedVolumeReadsBackAndReplacesNothing) {
  const std::vector<std::string> generate{"generate", "--shape", "100,130,40", "-o", folder_ / "demo.h5"};
  ASSERT_EQ(run_program("brickcache", generate).status, 0);
  ASSERT_EQ(run({"read", folder_ / "demo.h5", "-o", output_}).status, 0);
  const VoxelCoord shape{100, 130, 40};
  const auto expected = sample(foam_pattern(shape), shape, {{}, shape});
  EXPECT_LT(std::ranges::count(expected, 0), shape.product() * 19 / 20);
  expect_npy("{'descr': '<u2'", std::as_bytes(std::span(expected)));
  EXPECT_THAT(run_program("brickcache", generate).errors, HasSubstr("exists"));
}

}  // namespace
}  // namespace brickcache::test
