#include <tiffio.h>

#include <cmath>

#include "client/c/brickcache.h"
#include "tests/support/daemon_test.h"
#include "tests/support/test_voxels.h"

namespace brickcache::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Triple = std::array<std::int64_t, 3>;

class CInterface : public DaemonTest {
 protected:
  void SetUp() override {
    start();
    ASSERT_EQ(brickcache_connect(daemon_->socket().c_str(), &client_), BRICKCACHE_OK);
    ASSERT_EQ(brickcache_open(client_, file_of(expected_).c_str(), nullptr, &volume_), BRICKCACHE_OK);
  }

  void TearDown() override {
    brickcache_disconnect(client_);
    brickcache_close(volume_);
    EXPECT_TRUE(reaches("/leases", 0) && reaches("/clients", 1));
  }

  TestVolume expected_{{40, 50, 70}};
  brickcache_client* client_ = nullptr;
  brickcache_volume* volume_ = nullptr;
};

TEST_F(CInterface, DescribesReadsAndLeases) {
  brickcache_daemon_info daemon{};
  brickcache_volume_info info{};
  brickcache_level_info level{};
  ASSERT_EQ(brickcache_describe_daemon(client_, &daemon), BRICKCACHE_OK);
  ASSERT_EQ(brickcache_describe_volume(volume_, &info), BRICKCACHE_OK);
  ASSERT_EQ(brickcache_describe_level(volume_, 1, &level), BRICKCACHE_OK);
  EXPECT_EQ(std::tuple(daemon.on_gpu, daemon.brick_size, info.type, info.levels),
            std::tuple(0, 32, BRICKCACHE_UINT16, 3));
  EXPECT_TRUE(std::isnan(info.spacing[0]));
  EXPECT_THAT(level.shape, ElementsAre(20, 25, 35));
  EXPECT_THAT(level.bricks, ElementsAre(1, 1, 2));

  const Voxels wanted = expected_.voxels({{-1, 30, 60}, {2, 34, 75}});
  Voxels got(wanted.size());
  ASSERT_EQ(brickcache_read(volume_, 0, Triple{-1, 30, 60}.data(), 1, Triple{3, 4, 15}.data(), got.data(),
                            got.size()),
            BRICKCACHE_OK);
  EXPECT_TRUE(same_bytes(got, wanted));

  brickcache_leases* leases = nullptr;
  brickcache_brick brick{};
  ASSERT_EQ(brickcache_acquire(volume_, 0, std::array<std::int64_t, 6>{9, 9, 9, 0, 1, 2}.data(), 2, 60'000,
                               &leases),
            BRICKCACHE_OK);
  ASSERT_EQ(brickcache_get_brick(leases, 1, &brick), BRICKCACHE_OK);
  EXPECT_THAT(brick.origin, ElementsAre(-1, 31, 63));
  const Voxels whole = expected_.voxels(BrickFormat{32, 1}.extent({0, 1, 2}));
  EXPECT_TRUE(same_bytes({static_cast<const std::byte*>(brick.voxels), whole.size()}, whole));
  EXPECT_EQ(brickcache_get_brick(leases, 2, &brick), BRICKCACHE_BAD_REQUEST);
  EXPECT_EQ(brickcache_release_after(leases, nullptr), BRICKCACHE_OK);
}

TEST_F(CInterface, AFailureHasACodeAndAMessageAndMakesNoHandle) {
  brickcache_volume* missing = volume_;
  EXPECT_EQ(brickcache_open(client_, "/no/such.h5", nullptr, &missing), BRICKCACHE_NOT_FOUND);
  EXPECT_EQ(missing, nullptr);
  EXPECT_THAT(brickcache_last_error(), HasSubstr("/no/such.h5"));
  EXPECT_STREQ(brickcache_status_name(BRICKCACHE_NOT_FOUND), "not_found");
  EXPECT_EQ(brickcache_open(nullptr, "x", nullptr, &missing), BRICKCACHE_BAD_REQUEST);
  EXPECT_EQ(brickcache_read(volume_, 65536, nullptr, 0, Triple{}.data(), nullptr, 0), BRICKCACHE_BAD_REQUEST);
  brickcache_view* view = nullptr;
  EXPECT_EQ(brickcache_create_view(volume_, BRICKCACHE_FRAME_LAYOUT + 1, &view), BRICKCACHE_UNSUPPORTED);
  brickcache_client* nobody = nullptr;
  EXPECT_EQ(brickcache_connect((folder_ / "none").c_str(), &nobody), BRICKCACHE_DISCONNECTED);
}

TEST_F(CInterface, GapsBetweenSlicesAreClosedOnlyOnRequest) {
  const std::string slices = folder_ / "slices";
  std::filesystem::create_directory(slices);
  for (std::uint8_t number : std::array<std::uint8_t, 3>{1, 2, 4}) {
    TIFF* tiff = TIFFOpen((slices + "/" + std::to_string(number) + ".tif").c_str(), "w");
    TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, 1);
    TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, 1);
    TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, 8);
    TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
    TIFFWriteScanline(tiff, &number, 0);
    TIFFClose(tiff);
  }
  brickcache_volume* volume = nullptr;
  EXPECT_EQ(brickcache_open(client_, slices.c_str(), nullptr, &volume), BRICKCACHE_AMBIGUOUS);
  ASSERT_EQ(brickcache_open_closing_gaps(client_, slices.c_str(), nullptr, &volume), BRICKCACHE_OK);
  std::array<std::uint8_t, 3> voxels{};
  EXPECT_EQ(
      brickcache_read(volume, 0, Triple{}.data(), 1, Triple{3, 1, 1}.data(), voxels.data(), voxels.size()),
      BRICKCACHE_OK);
  EXPECT_THAT(voxels, ElementsAre(1, 2, 4));
  brickcache_close(volume);
}

TEST_F(CInterface, AViewSettlesOnTheVolumesVoxels) {
  brickcache_view* view = nullptr;
  ASSERT_EQ(brickcache_create_view(volume_, BRICKCACHE_FRAME_LAYOUT, &view), BRICKCACHE_OK);
  float value = 0;
  const auto draw = [&] {
    brickcache_frame frame{};
    brickcache_view_status status{};
    EXPECT_EQ(brickcache_wait_for_bricks(view, 100), BRICKCACHE_OK);
    EXPECT_EQ(brickcache_begin_frame(view, nullptr, &frame), BRICKCACHE_OK);
    value = brickcache_sample(&frame, std::array{3.5F, 40.5F, 66.5F}.data(), 0, -1);
    EXPECT_EQ(brickcache_end_frame(view, nullptr), BRICKCACHE_OK);
    EXPECT_EQ(brickcache_get_view_status(view, &status), BRICKCACHE_OK);
    return status.complete != 0;
  };
  EXPECT_TRUE(eventually(draw));
  EXPECT_EQ(value, static_cast<std::uint16_t>(test_voxel(1, 3, 40, 66)));
  ASSERT_EQ(brickcache_set_visible(view, std::array{-9.0F, -8.0F}.data()), BRICKCACHE_OK);
  EXPECT_TRUE(eventually(draw));
  EXPECT_EQ(value, -1);
  const std::uint64_t bricks = figure("/gpu/bricks");
  EXPECT_EQ(brickcache_set_visible(view, nullptr), BRICKCACHE_OK);
  EXPECT_EQ(brickcache_prefetch(view, 0, Triple{1, 0, 0}.data(), 1), BRICKCACHE_OK);
  EXPECT_TRUE(eventually([&] { return figure("/gpu/bricks") > bricks; }));
  brickcache_destroy_view(view);
}

}  // namespace
}  // namespace brickcache::test
