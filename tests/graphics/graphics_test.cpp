// Pictures through an atlas, OpenGL and Vulkan, against an independent ray marcher over plain arrays.
#include <csignal>
#include <list>
#include <set>

#include "tests/graphics/drawer.h"
#include "tests/graphics/orbit.h"
#include "tests/support/daemon_test.h"
#include "tools/bench/frames.h"

namespace brickcache::test {
namespace {

using testing::IsEmpty;

class Graphics : public DaemonTest, public testing::WithParamInterface<std::tuple<BackendKind, std::string>> {
 protected:
  void SetUp() override {
    backend_ = std::get<0>(GetParam());
    SKIP_WITHOUT(backend_);
  }

  void TearDown() override {
    if (canvas_) {
      EXPECT_THAT(canvas_->complaints, IsEmpty());
    }
    DaemonTest::TearDown();
  }

  void open(const DenseVolume& volume, std::uint64_t atlas_bytes = 64 << 20,
            std::optional<std::array<double, kAxes>> spacing = std::nullopt) {
    const std::string path = folder_ / (std::to_string(++opened_) + ".h5");
    volume.write(path, {20, 20, 20}, spacing);
    const Client client = connect();
    if (!canvas_) canvas_ = make_canvas_for(std::get<1>(GetParam()), client.daemon());
    const Volume opened = client.open({path});
    info_ = opened.info();
    levels_ = volume.pyramid(info_);
    view_ = &canvas_->open(opened, atlas_bytes);
  }

  Scene scene_of(Look look, ValueRange window) const {
    look.window = window;
    return make_scene(look, contrast_of(window), info_, info_.levels[0].box(), 0);
  }

  void expect_as_reference(Scene scene, std::size_t least_colours = 20) {
    const Pixels expected = reference_picture(levels_, info_, scene);
    EXPECT_GE(std::set(expected.begin(), expected.end()).size(), least_colours)
        << "the picture shows too little";
    for (const bool skipping : {true, false}) {
      scene.skipping = skipping;
      view_->set_visible(visible_in(scene));
      draw_until_complete(*view_, [&] { canvas_->draw(scene); });
      EXPECT_LE(greatest_difference(canvas_->pixels(), expected), 2)
          << "mode " << static_cast<int>(scene.mode) << ", level " << scene.fixed_level << ", skipping "
          << skipping;
    }
  }

  std::unique_ptr<ShaderCanvas> canvas_;
  BasicView* view_ = nullptr;
  VolumeInfo info_;
  std::vector<DenseVolume> levels_;
  int opened_ = 0;
};

TEST_P(Graphics, PicturesEqualTheReferenceAtEachLevelAndAcrossLevels) {
  start({"--brick", "17"});
  // Like CT, where zero is not transparent, so a ghost layer of zeros would show.
  open(blobs({43, 101, 90}, VoxelType::int16, -90), 64 << 20, {{1.9, 0.6, 0.75}});
  for (const RenderMode mode : {RenderMode::composite, RenderMode::maximum}) {
    for (const std::optional<int> level : {std::optional<int>(), {0}, {2}})
      expect_as_reference(scene_of({.mode = mode,
                                    .width = 72,
                                    .height = 56,
                                    .azimuth = 33,
                                    .elevation = 21,
                                    .zoom = 1.2F,
                                    .level = level},
                                   {-85, 30}));
  }
}

TEST_P(Graphics, EveryVoxelTypeIsDrawn) {
  start({"--brick", "16"});
  for (std::size_t type = 0; type < kVoxelTypes.size(); ++type) {
    SCOPED_TRACE(kVoxelTypes[type].name);
    open(blobs({20, 35, 33}, static_cast<VoxelType>(type), kVoxelTypes[type].kind == 'u' ? 0 : -60));
    expect_as_reference(
        scene_of({.mode = RenderMode::maximum, .width = 40, .height = 32, .level = 0}, {-70, 120}));
  }
}

TEST_P(Graphics, TheLowestValuesOfSignedTypesAreKeptApart) {
  start({"--brick", "16"});
  for (const auto& [type, lowest] : {std::pair(VoxelType::int8, -128.0F), {VoxelType::int16, -32768.0F}}) {
    open({{8, 24, 24}, type, [from = lowest](VoxelCoord at) {
            return from + std::floor(static_cast<float>(at.x) / 6);
          }});
    Scene scene = scene_of({.mode = RenderMode::maximum,
                            .width = 32,
                            .height = 32,
                            .azimuth = 0.1F,
                            .elevation = 0.1F,
                            .level = 0},
                           {lowest, lowest + 3});
    scene.nearest = true;
    expect_as_reference(scene, 5);
  }
}

TEST_P(Graphics, CellsAndSlotsAreReusedAndWhatDoesNotFitIsDrawnCoarser) {
  start({"--brick", "16", "--quota", "2800K"});
  open(orbited_volume(), 2800 << 10);
  for (int point = 0; point < kOrbitPoints; ++point) {
    const Scene scene = orbit_scene(info_, point);
    draw_until_complete(*view_, [&] { canvas_->draw(scene); });
    EXPECT_LE(greatest_difference(canvas_->pixels(), reference_picture(levels_, info_, scene)), 2)
        << "point " << point;
  }
  const Scene all = scene_of({.width = 48, .height = 48, .density = 0.01F, .level = 0}, {10, 140});
  EXPECT_TRUE(eventually([&] {
    canvas_->draw(all);
    return view_->status().complete;
  }));
  EXPECT_GT(view_->status().coarsening, 1);
}

TEST_P(Graphics, AnAtlasHoldsMoreThanTheQuotaAndNoSlots) {
  const std::string& api = std::get<1>(GetParam());
  if (api == (backend_ == BackendKind::host ? "kernels" : "vulkan"))
    GTEST_SKIP() << "it reads the slots in place";
  start({"--brick", "16", "--quota", "512K"});
  open(blobs({70, 70, 70}, VoxelType::uint16, 5));
  expect_as_reference(scene_of({.width = 48, .height = 48, .density = 0.1F, .level = 0}, {0, 120}));
  EXPECT_GT(view_->status().leased_bricks, 2 * info_.levels[0].quota_bricks);
  EXPECT_TRUE(reaches("/leases", 0));
  EXPECT_TRUE(fails_with([&] { canvas_->open(connect().open(info_.spec), 1000); }, ErrorCode::bad_request,
                         {"too small"}));
}

INSTANTIATE_TEST_SUITE_P(On, Graphics,
                         testing::Combine(testing::Values(BackendKind::host, BackendKind::cuda),
                                          testing::Values("kernels", "opengl", "vulkan")),
                         [](const auto& each) {
                           return std::string(name_of(std::get<0>(each.param))) + "_" +
                                  std::get<1>(each.param);
                         });

class Renderers : public BackendDaemonTest {
 protected:
  std::string write_orbited() const {
    orbited_volume().write(folder_ / "v.h5", {32, 32, 32});
    return folder_ / "v.h5";
  }
};

TEST_P(Renderers, ThreeApisOrbitOneVolumeUnderEvictionAndOutliveEachOther) {
  start({"--brick", "16", "--gpu-memory", "8M", "--quota", "2800K"});
  const std::string path = write_orbited();
  const Client client = connect();
  const Volume volume = client.open({path});
  // Another volume keeps pushing their bricks out of the slots.
  const Volume other = client.open({file_of({VoxelCoord::all(160)})});
  const auto crowd = [&] { all_results(other.preload(requests_for(other.bricks()), Target::gpu, {})); };
  crowd();
  for (const std::uint16_t level : std::array<std::uint16_t, 3>{3, 2, 1})
    all_results(volume.preload(requests_for(volume.bricks(level), level), Target::host, {}));
  const std::uint64_t decodes = figure("/tiles/misses");

  std::list<std::pair<std::string, ChildProcess>> renderers;
  for (const char* api : {"kernels", "opengl", "vulkan"})
    renderers.emplace_back(
        std::piecewise_construct, std::tuple(folder_ / api),
        std::tuple(std::vector<std::string>{sibling_program("orbiting_client"), api, daemon_->socket(), path,
                                            std::to_string(2 * renderers.size())},
                   folder_ / api, folder_ / api));
  for (; !renderers.empty(); renderers.erase(std::next(renderers.begin(), std::ssize(renderers) / 2))) {
    const std::uint64_t evictions = figure("/gpu/evictions");
    for (auto& [log, process] : renderers) {
      const std::size_t pictures = contents_of(log).size();
      ASSERT_TRUE(eventually([&, &own_log = log, &own = process] {
        crowd();
        return !own.running() || contents_of(own_log).size() > pictures + kOrbitPoints;
      }));
      ASSERT_TRUE(process.running()) << log << ": " << contents_of(log);
    }
    EXPECT_GT(figure("/gpu/evictions"), evictions);
    std::next(renderers.begin(), std::ssize(renderers) / 2)->second.signal(SIGKILL);
  }
  EXPECT_LE(figure("/tiles/misses") - decodes, 64U) << "no chunk was read twice";
  EXPECT_TRUE(reaches("/leases", 0));
}

TEST_P(Renderers, ASlowVulkanFrameNeverSeesAReusedSlot) {
  start({"--brick", "16", "--gpu-memory", "8M", "--quota", "2800K"});
  const Client client = connect();
  const Volume volume = client.open({write_orbited()});
  const Volume other = connect().open({file_of({VoxelCoord::all(160)})});
  const Scene scene = orbit_scene(volume.info(), 1);
  const Pixels expected = reference_picture({orbited_volume()}, volume.info(), scene);
  Scene away = scene;
  away.eye = {-1e4F, -1e4F, -1e4F};
  for (const bool uses_fences : {false, true}) {
    VulkanCanvas canvas(client.daemon(), true);
    canvas.uses_fences = uses_fences;
    BasicView& view = canvas.open(volume, 64 << 20);
    draw_until_complete(view, [&] { canvas.draw(scene); });
    const std::size_t held = view.status().leased_bricks;

    // The first frame tells that nothing is in use, but only when the slow one is on its way. Then the share
    // shrinks.
    const std::uint64_t first = canvas.submit(away, 1);
    const std::uint64_t slow = canvas.submit(scene, 2);
    std::vector<View> rivals;
    while (rivals.size() < 7) rivals.emplace_back(volume);
    canvas.open_gate(1);
    canvas.wait_for(first);
    const std::uint64_t last = canvas.submit(away, 2);
    if (backend_ == BackendKind::cuda) {
      EXPECT_LT(view.status().leased_bricks, held / 2);
      EXPECT_GE(figure("/leases"), held);
    }
    client.evict();
    all_results(other.preload(requests_for(other.bricks()), Target::gpu, {}));
    canvas.open_gate(2);
    canvas.wait_for(last);
    view.status();
    EXPECT_TRUE(eventually([&] { return figure("/leases") < held / 2; }));
    EXPECT_LE(greatest_difference(canvas.pixels_of(slow), expected), 2);
    EXPECT_THAT(canvas.complaints, IsEmpty());
  }
}

TEST_P(Renderers, OneOpenGlShaderLooksIntoTwoViewsFromThePreviewOn) {
  start({"--brick", "16"});
  const Client client = connect();
  OpenGlCanvas context(client.daemon().device, true);
  const auto open = [&](const char* name, VoxelType type, long double value) {
    DenseVolume({20, 20, 20}, type, [=](VoxelCoord /*at*/) {
      return value;
    }).write(folder_ / name, {20, 20, 20});
    return client.open({folder_ / name});
  };
  OpenGlView scan(open("scan.h5", VoxelType::int16, -300));
  OpenGlView labels(open("labels.h5", VoxelType::uint64, 0x7'0000'0005),
                    {.binding = 2, .texture_unit = 1, .prefix = "labels_"});
  const Handle<GLuint> program = compile_gl_shader(scan.glsl() + labels.glsl() + R"(
      layout(local_size_x = 1) in;
      layout(std430, binding = 0) buffer Seen { ivec4 seen; };
      void main() {
        labels_Brick brick = labels_find(vec3(17.0), 0);
        seen = ivec4(round(bc_sample(vec3(3.0), 0, 0.0)), bc_find(vec3(3.0), 0).level, brick.level == 0 ? labels_voxel(brick, vec3(17.0)) : uvec2(0));
      })");
  std::array<int, 4> seen{};
  constexpr GLbitfield kMapped = GL_MAP_READ_BIT | GL_MAP_PERSISTENT_BIT | GL_MAP_COHERENT_BIT;
  const Handle<GLuint> result = make_gl_buffer(sizeof seen, kMapped | GL_CLIENT_STORAGE_BIT);
  const auto* mapped = static_cast<const int*>(glMapNamedBufferRange(result.get(), 0, sizeof seen, kMapped));
  glPixelStorei(GL_UNPACK_ROW_LENGTH, 77);
  const auto frame = [&](bool looks) {
    scan.begin_frame();
    labels.begin_frame();
    glUseProgram(program.get());
    glBindBufferBase(GL_SHADER_STORAGE_BUFFER, 0, result.get());
    glDispatchCompute(looks ? 1 : 0, 1, 1);
    scan.end_frame();
    labels.end_frame();
    glFinish();
    std::copy_n(mapped, seen.size(), seen.begin());
  };
  // The views' own previews were asked for before these.
  for (const char* name : {"scan.h5", "labels.h5", "scan.h5"}) client.open({folder_ / name}).preview();
  frame(false);
  frame(true);
  EXPECT_THAT(seen, testing::ElementsAre(-300, -1, 0, 0));
  EXPECT_TRUE(eventually([&] { return frame(true), seen == std::array{-300, 0, 5, 7}; }));
  EXPECT_EQ(gl_integer(GL_UNPACK_ROW_LENGTH), 77);
  EXPECT_THAT(context.complaints, IsEmpty());
  const OpenGlCanvas other(client.daemon().device, false);
  EXPECT_TRUE(fails_with([&] { scan.begin_frame(); }, ErrorCode::bad_request, {"not current"}));
}

INSTANTIATE_FOR_BACKENDS(Renderers);

}  // namespace
}  // namespace brickcache::test
