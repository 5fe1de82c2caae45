// Pictures through the page table, against an independent ray marcher over plain arrays.
#include <set>

#include "tests/support/daemon_test.h"
#include "tests/tools/reference_marcher.h"
#include "tools/render/look.h"

namespace brickcache::test {
namespace {

constexpr std::array kModes{RenderMode::composite, RenderMode::maximum, RenderMode::isosurface,
                            RenderMode::slice};

class Picture : public BackendDaemonTest {
 protected:
  void open(const DenseVolume& volume, std::optional<std::array<double, kAxes>> spacing = std::nullopt,
            bool labels = false) {
    view_.reset();
    volume.write(folder_ / "v.h5", {20, 20, 20}, spacing);
    const Client client = connect();
    if (!canvas_) canvas_ = make_canvas(client.daemon().device);
    const Volume opened = client.open({.path = folder_ / "v.h5", .labels = labels});
    info_ = opened.info();
    levels_ = volume.pyramid(info_);
    view_ = std::make_unique<View>(opened);
  }

  Scene scene_of(Look look, ValueRange window) const {
    look.window = window;
    return make_scene(look, contrast_of(window), info_, info_.levels[0].box(), 0);
  }

  Pixels draw(const Scene& scene) {
    view_->set_visible(visible_in(scene));
    EXPECT_TRUE(eventually([&] {
      view_->wait_for_bricks(std::chrono::seconds(1));
      samples_ = canvas_->draw(*view_, info_.type, scene);
      return view_->status().complete;
    }));
    EXPECT_EQ(view_->status().coarsening, 1);
    EXPECT_EQ(samples_.taken, samples_.at_wanted_level);
    return canvas_->pixels();
  }

  /// With and without skipping.
  void expect_as_reference(Scene scene, std::size_t least_colours = 20) {
    const Pixels expected = reference_picture(levels_, info_, scene);
    EXPECT_GE(std::set(expected.begin(), expected.end()).size(), least_colours)
        << "the picture shows too little";
    for (const bool skipping : {true, false}) {
      scene.skipping = skipping;
      const Pixels got = draw(scene);
      int wrong = 0;
      for (std::size_t i = 0; i < 4 * got.size(); ++i) {
        const auto channel = [&](const Pixels& pixels) {
          return static_cast<int>(pixels[i / 4] >> (i % 4 * 8) & 255);
        };
        wrong += std::abs(channel(got) - channel(expected)) > 1 ? 1 : 0;
      }
      EXPECT_EQ(wrong, 0) << "mode " << static_cast<int>(scene.mode) << ", level " << scene.fixed_level
                          << ", skipping " << skipping;
    }
  }

  std::unique_ptr<Canvas> canvas_;
  std::unique_ptr<View> view_;
  VolumeInfo info_;
  std::vector<DenseVolume> levels_;
  SampleCounts samples_;
};

TEST_P(Picture, EachModeAtEachLevelEqualsTheReference) {
  start({"--brick", "16"});
  // Like CT, where zero is not transparent, so a ghost layer of zeros would show.
  open(blobs({67, 75, 90}, VoxelType::int16, -90));
  for (const RenderMode mode : kModes) {
    for (const int level : {0, 1, 2}) {
      expect_as_reference(scene_of({.mode = mode,
                                    .width = 72,
                                    .height = 56,
                                    .azimuth = 33,
                                    .elevation = 21,
                                    .zoom = 1.2F,
                                    .centre = {{8, 12, 12}},
                                    .level = level},
                                   {-85, 30}));
    }
  }
  EXPECT_GT(figure("/skipped_bricks"), 0U);
}

TEST_P(Picture, LevelsChangeAlongTheRaysOfAnOddAnisotropicVolume) {
  start({"--brick", "17", "--ghost", "2"});
  open(blobs({23, 131, 101}, VoxelType::float32, 0), {{3.1, 0.6, 0.75}});
  for (const RenderMode mode : kModes) {
    for (const float zoom : {1.1F, 2.6F}) {
      expect_as_reference(scene_of({.mode = mode,
                                    .width = 80,
                                    .height = 64,
                                    .azimuth = -50,
                                    .elevation = -15,
                                    .zoom = zoom,
                                    .centre = {{3, 95, 88}}},
                                   {2, 100}));
    }
  }
}

TEST_P(Picture, EveryVoxelTypeIsDrawn) {
  start({"--brick", "16"});
  for (std::size_t type = 0; type < kVoxelTypes.size(); ++type) {
    SCOPED_TRACE(kVoxelTypes[type].name);
    open(blobs({20, 35, 33}, static_cast<VoxelType>(type), kVoxelTypes[type].kind == 'u' ? 5 : -60));
    expect_as_reference(scene_of({.width = 40, .height = 32, .level = 0}, {-70, 120}));
  }
}

TEST_P(Picture, LabelsAreNeverBlended) {
  start({"--brick", "16"});
  open({{40, 40, 40},
        VoxelType::uint32,
        [](VoxelCoord at) { return (at.x / 7 + at.y / 9 + at.z / 5) % 3 * 100; }},
       std::nullopt, true);
  for (const int level : {0, 1}) {
    const Scene scene = scene_of(
        {.mode = RenderMode::slice, .width = 61, .height = 53, .centre = {{21, 20, 20}}, .level = level},
        {0, 200});
    expect_as_reference(scene, 4);
    const Pixels pixels = draw(scene);
    EXPECT_EQ(std::set(pixels.begin(), pixels.end()).size(), 4U) << "three labels and the background";
  }
}

TEST_P(Picture, AOneVoxelLineIsNotSkippedThoughItsMeansAreInvisible) {
  start({"--brick", "16"});
  // It runs along an edge where bricks meet.
  open(
      {{100, 100, 100}, VoxelType::uint8, [](VoxelCoord at) { return at.z == 47 && at.y == 48 ? 250 : 10; }});
  Look look{.width = 200,
            .height = 24,
            .azimuth = 10,
            .elevation = 7,
            .zoom = 12,
            .iso = 100,
            .density = 30,
            .level = 3};
  for (const RenderMode mode : {RenderMode::composite, RenderMode::maximum, RenderMode::isosurface}) {
    look.mode = mode;
    // The coarse bricks are in the table first, to be fallen back on.
    for (const int level : {3, 2, 1}) {
      look.level = level;
      draw(scene_of(look, {80, 250}));
    }
    look.level = 0;
    Scene scene = scene_of(look, {80, 250});
    const SampleCounts with_skipping = (draw(scene), samples_);
    expect_as_reference(scene, 8);
    EXPECT_LT(with_skipping.taken, samples_.taken);
  }
}

TEST_P(Picture, CoarseSamplesAtTheFaceOfAnEmptyOctantAreNotSkipped) {
  start({"--brick", "16"});
  // Its first voxel is just past the ghost layer of the bricks of level 0 before it.
  open({{128, 128, 128}, VoxelType::uint8, [](VoxelCoord at) {
          return at.x > 64 && at.x < 70 && at.y < 90 ? 250 : 10;
        }});
  for (const int level : {3, 2, 1, 0})
    expect_as_reference(
        scene_of({.width = 64, .height = 64, .azimuth = -8, .density = 5, .level = level}, {11, 60}), 4);
}

TEST_P(Picture, AllLevelsOfARampShowItInTheSamePlace) {
  start({"--brick", "16"});
  open({{37, 131, 103}, VoxelType::float32, [](VoxelCoord at) { return 5 * at.z + 2 * at.y + 3 * at.x; }},
       {{2.5, 1, 1}});
  Look look{.mode = RenderMode::slice,
            .width = 48,
            .height = 48,
            .azimuth = 20,
            .elevation = 20,
            .zoom = 3.5F,
            .level = 0};
  const Pixels finest = draw(scene_of(look, {250, 500}));
  EXPECT_GT(std::set(finest.begin(), finest.end()).size(), 100U);
  for (const int level : {1, 2, 3}) {
    look.level = level;
    const Pixels coarse = draw(scene_of(look, {250, 500}));
    for (std::size_t i = 0; i < coarse.size(); ++i)
      ASSERT_NEAR(coarse[i] & 255, finest[i] & 255, 1) << "level " << level;
  }
}

INSTANTIATE_FOR_BACKENDS(Picture);

}  // namespace
}  // namespace brickcache::test
