// `brickcache render`, run as a user runs it.
#include <png.h>

#include <csignal>
#include <future>
#include <nlohmann/json.hpp>
#include <set>

#include "tests/support/daemon_test.h"
#include "tests/support/dense_volume.h"
#include "tools/harness/synthetic.h"

namespace brickcache::test {
namespace {

namespace fs = std::filesystem;

class Render : public BackendDaemonTest {
 protected:
  std::vector<std::string> call(const std::string& path, const std::string& output,
                                std::vector<std::string> options = {}) const {
    options.insert(options.end(), {path, "-o", outputs_ / output, "--socket", daemon_->socket()});
    options.insert(options.begin(), "render");
    if (std::ranges::count(options, "--size") == 0) options.insert(options.end(), {"--size", "96x80"});
    return options;
  }

  std::unique_ptr<ChildProcess> launch(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), sibling_program("brickcache"));
    return std::make_unique<ChildProcess>(arguments, folder_ / "log", folder_ / "log");
  }

  std::vector<std::uint32_t> pixels_of(const std::string& name) const {
    png_image image{};
    image.version = PNG_IMAGE_VERSION;
    EXPECT_NE(png_image_begin_read_from_file(&image, (outputs_ / name).c_str()), 0) << name;
    image.format = PNG_FORMAT_RGBA;
    std::vector<std::uint32_t> pixels(std::size_t{image.width} * image.height);
    EXPECT_NE(png_image_finish_read(&image, nullptr, pixels.data(), 0, nullptr), 0);
    return pixels;
  }

  std::size_t colours_in(const std::string& name) const {
    const auto pixels = pixels_of(name);
    return std::set(pixels.begin(), pixels.end()).size();
  }

  std::string foam(std::int64_t side) const {
    write_volume(folder_ / "foam.h5", VoxelCoord::all(side), foam_pattern(VoxelCoord::all(side)),
                 Compression::none);
    return folder_ / "foam.h5";
  }

  TemporaryFolder outputs_;
};

TEST_P(Render, EachModeShowsSomethingWithNoOptions) {
  start();
  const std::string path = foam(100);
  for (const char* mode : {"composite", "mip", "iso", "slice"}) {
    const Finished render = run_program("brickcache", call(path, "out.png", {"--mode", mode}));
    ASSERT_EQ(render.status, 0) << render.errors;
    EXPECT_EQ(pixels_of("out.png").size(), 96U * 80);
    EXPECT_GT(colours_in("out.png"), 50U) << mode;
  }
}

TEST_P(Render, EachLabelHasItsOwnColourHoweverFarApartTheyAre) {
  start();
  constexpr std::array kLabels{0, 1, 2, 3, 2'000'000'000, 2'000'000'001};
  DenseVolume({8, 60, 60}, VoxelType::uint32, [&](VoxelCoord at) {
    return kLabels[at.x / 10];
  }).write(folder_ / "labels.h5", {8, 8, 8});
  ASSERT_EQ(run_program("brickcache", call(folder_ / "labels.h5", "out.png", {"--labels", "--mode", "slice"}))
                .status,
            0);
  EXPECT_EQ(colours_in("out.png"), kLabels.size() + 1);
}

TEST_P(Render, TwoRenderersLoadEachBrickOnceAndARestartedOneFindsThemWarm) {
  start({"--gpu-memory", "96M"});
  const std::string path = foam(192);
  const std::vector<std::string> orbit{"--orbit", "4", "--level", "0", "--json"};
  auto first = std::async(std::launch::async, run_program, "brickcache", call(path, "a.png", orbit));
  const Finished second = run_program("brickcache", call(path, "b.png", orbit));
  ASSERT_EQ(first.get().status, 0);
  const auto report = nlohmann::json::parse(second.output);
  EXPECT_EQ(report.at("pictures"), 4);
  EXPECT_LE(report.at("seconds_to_first_picture"), report.at("seconds_to_complete_picture"));
  EXPECT_EQ(pixels_of("a-003.png"), pixels_of("b-003.png"));
  EXPECT_NE(pixels_of("a-003.png"), pixels_of("a-002.png"));
  const auto uploads = [&] {
    return figure("/uploads/direct_bricks") + figure("/uploads/whole_block_bricks");
  };
  EXPECT_EQ(uploads(), figure("/gpu/bricks"));
  EXPECT_GT(figure("/gpu/hits") + figure("/gpu/misses"), 3 * uploads() / 2) << "most were wanted by both";

  ASSERT_TRUE(reaches("/leases", 0));
  const auto doomed = launch(call(path, "c.png", {"--orbit", "720", "--level", "0", "--size", "400x400"}));
  ASSERT_TRUE(eventually([&] { return figure("/leases") > 50; }));
  doomed->signal(SIGKILL);
  ASSERT_TRUE(reaches("/leases", 0));
  // Coarse bricks that the first two had cancelled may come now, so those are made resident first.
  for (const char* level : {"1", "2", "3"})
    run_program("brickcache", {"preload", path, "--level", level, "--socket", daemon_->socket()});
  const std::uint64_t before = uploads();
  const std::uint64_t hits = figure("/gpu/hits");
  ASSERT_EQ(run_program("brickcache", call(path, "c.png", orbit)).status, 0);
  EXPECT_EQ(pixels_of("c-000.png"), pixels_of("a-000.png"));
  EXPECT_GT(figure("/gpu/hits") - hits, 100U);
  EXPECT_EQ(uploads(), before);
}

TEST_P(Render, ASpeckInATerabyteIsFoundAndFramed) {
  start({"--brick", "64"});
  const TestVolume huge{{10240, 10240, 10241}, VoxelType::uint8};
  TestArray(create_file(folder_ / "huge.h5").get(), dims_of(huge.shape), {H5T_NATIVE_UINT8, {32, 32, 32}})
      .write_box(huge, {{7000, 9000, 300}, {7030, 9040, 350}});
  const Finished render = run_program("brickcache", call(folder_ / "huge.h5", "out.png"));
  ASSERT_EQ(render.status, 0) << render.errors;
  EXPECT_GT(colours_in("out.png"), 50U);
}

TEST_P(Render, WhileLevelsAreDerivedThereIsAMarkedPreviewAndNoPicture) {
  start({"--host-memory", "64M"});  // It keeps one reader.
  const std::string path = foam(256);
  const Volume volume = connect().open({path});
  volume.preview();
  // A reader is stopped in the middle of the deriving, which then cannot end.
  const std::vector<pid_t> stopped = readers();
  for (const pid_t reader : stopped) ::kill(reader, SIGSTOP);
  const BrickRequest coarsest{{}, 3};
  const Batch deriving = volume.preload({&coarsest, 1}, Target::host);
  ASSERT_TRUE(eventually([&] { return volume.bytes_to_derive() > 0; }));

  const auto render = launch(call(path, "out.png", {"--level", "3"}));
  ASSERT_TRUE(eventually([&] { return fs::exists(outputs_ / "out.provisional.png"); }));
  EXPECT_FALSE(fs::exists(outputs_ / "out.png"));
  EXPECT_EQ(pixels_of("out.provisional.png").front(), 0xff00c8ff);
  EXPECT_GT(colours_in("out.provisional.png"), 50U);
  EXPECT_FALSE(volume.acquire({{4, 4, 4}}).zero()) << "deriving holds up no other request";
  for (const pid_t reader : stopped) ::kill(reader, SIGCONT);
  EXPECT_EQ(render->wait(), 0);
  EXPECT_EQ(std::distance(fs::directory_iterator(outputs_ / ""), {}), 1);
}

TEST_P(Render, FailuresLeaveNoPicture) {
  start();
  write_damaged_volume(folder_ / "damaged.h5");
  const Finished damaged =
      run_program("brickcache", call(folder_ / "damaged.h5", "out.png", {"--orbit", "3"}));
  EXPECT_EQ(damaged.status, 1);
  EXPECT_THAT(damaged.errors, testing::HasSubstr("gzip"));
  for (const auto& [option, value] : {std::pair{"--mode", "xray"},
                                      {"--size", "0x10"},
                                      {"--size", "10"},
                                      {"--zoom", "0"},
                                      {"--window", "5:5"},
                                      {"--iso", "nan"},
                                      {"--center", "0,0,512"},
                                      {"--transfer", "0:ff0000:1"},
                                      {"--transfer", "0:red:1,1:ffffff:1"},
                                      {"--transfer", "1:ff0000:1,0:ffffff:1"}}) {
    const Finished wrong =
        run_program("brickcache", call(folder_ / "damaged.h5", "out.png", {option, value}));
    EXPECT_EQ(wrong.status, 2) << value;
    EXPECT_THAT(wrong.errors, testing::HasSubstr(option));
  }
  EXPECT_TRUE(fs::is_empty(outputs_ / ""));
}

INSTANTIATE_FOR_BACKENDS(Render);

}  // namespace
}  // namespace brickcache::test
