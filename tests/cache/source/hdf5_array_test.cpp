// Choosing an array, its axes, a time point and a channel.
#include <array>
#include <fstream>

#include "tests/cache/source/hdf5_fixture.h"

namespace brickcache::test {
namespace {

using Hdf5Arrays = Hdf5Test;

TEST_F(Hdf5Arrays, TheOneCandidateNeedsNoName) {
  {
    const auto file = create_file(path_);
    TestArray(file.get(), {4, 5, 6}, {.name = "scan/données"});
    TestArray(file.get(), {4}, {.name = "z"});
    TestArray(file.get(), {5, 6}, {.name = "thumbnail"});
    checked(H5Lcreate_hard(file.get(), "scan/données", file.get(), "shortcut", H5P_DEFAULT, H5P_DEFAULT));
    checked(H5Lcreate_soft("/nowhere", file.get(), "dangling", H5P_DEFAULT, H5P_DEFAULT));
  }
  EXPECT_EQ(open_test_source({path_})->info().spec.array, "scan/données");
  EXPECT_EQ(open_test_source({path_, "/scan//données"})->info().spec.array, "scan/données");
  EXPECT_EQ(open_test_source({path_, "thumbnail"})->info().levels[0].shape, (VoxelCoord{1, 5, 6}));
  EXPECT_TRUE(refuses({path_, "z"}, ErrorCode::unsupported, {"1 axes"}));
  EXPECT_TRUE(refuses({path_, "scan"}, ErrorCode::not_found, {"scan/données"}));
}

TEST_F(Hdf5Arrays, SeveralCandidatesAreListedAndNoneIsGuessed) {
  {
    const auto file = create_file(path_);
    TestArray(file.get(), {4, 5, 6}, {.name = "raw"});
    TestArray(file.get(), {7, 8, 9}, {.name = "labels"});
  }
  EXPECT_TRUE(refuses({path_}, ErrorCode::ambiguous, {"--array", "raw  (4 x 5 x 6)", "labels  (7 x 8 x 9)"}));
  EXPECT_TRUE(refuses({path_, "lables"}, ErrorCode::not_found, {"lables", "raw", "labels"}));
}

TEST_F(Hdf5Arrays, ATimePointAndChannelAreCutFromAnyAxisOrderAndChunking) {
  constexpr std::array<std::size_t, 5> kLengths{3, 2, 4, 5, 6};
  const std::string names = "tczyx";
  for (const std::string axes : {"tczyx", "tzyxc", "czytx"}) {
    for (const hsize_t chunk_edge : {0, 1, 2}) {
      SCOPED_TRACE(axes + " in chunks of " + std::to_string(chunk_edge));
      std::vector<hsize_t> shape;
      for (const char name : axes) shape.push_back(kLengths[names.find(name)]);
      std::vector<std::uint16_t> all(720);
      std::vector<std::uint16_t> wanted;
      for (std::size_t i = 0; i < all.size(); ++i) {
        std::map<char, std::size_t> at;
        for (std::size_t axis = 5, rest = i; axis-- > 0; rest /= shape[axis])
          at[axes[axis]] = rest % shape[axis];
        all[i] = static_cast<std::uint16_t>(i);
        if (at['t'] == 2 && at['c'] == 1) wanted.push_back(all[i]);
      }
      TestArray(create_file(path_).get(), shape,
                {.chunk = std::vector<hsize_t>(chunk_edge > 0 ? 5 : 0, chunk_edge)})
          .write_all(H5T_NATIVE_UINT16, std::as_bytes(std::span(all)));
      const auto bytes = std::as_bytes(std::span(wanted));
      EXPECT_TRUE(reads_as({path_, "", axes, 2, 1}, {bytes.begin(), bytes.end()}));
    }
  }
}

TEST_F(Hdf5Arrays, AxesAreAskedForOnlyWhenTheyCannotBeKnown) {
  TestArray(create_file(path_).get(), {1, 4, 5, 6, 1}, {});
  const VolumeSpec resolved = open_test_source({path_})->info().spec;
  EXPECT_EQ(open_test_source(resolved)->info().levels[0].shape, (VoxelCoord{4, 5, 6}));

  TestArray(create_file(path_).get(), {1, 5, 6, 1}, {});
  EXPECT_EQ(open_test_source({path_})->info().levels[0].shape, (VoxelCoord{1, 5, 6}));

  TestArray(create_file(path_).get(), {3, 4, 5, 6}, {});
  EXPECT_TRUE(refuses({path_}, ErrorCode::ambiguous, {"--axes", "3 x 4 x 5 x 6"}));
  EXPECT_EQ(open_test_source({path_, "", "TZYX"})->info().time_points, 3U);
  for (const char* axes : {"zyx", "tzyq", "zzyx", "txyz", "-zyx"}) {
    EXPECT_TRUE(refuses({path_, "", axes}, ErrorCode::bad_request, {axes}));
  }
  EXPECT_TRUE(refuses({path_, "", "tzyx", 3}, ErrorCode::bad_request, {"time point 3"}));
  EXPECT_TRUE(refuses({path_, "", "tzyx", 0, 1}, ErrorCode::bad_request, {"channel 1"}));
}

TEST_F(Hdf5Arrays, BooleansAreServedAsTheirIntegers) {
  const auto boolean = owned(H5Tenum_create(H5T_NATIVE_INT8));
  const Voxels values{std::byte{0}, std::byte{1}};
  checked(H5Tenum_insert(boolean.get(), "FALSE", values.data()));
  checked(H5Tenum_insert(boolean.get(), "TRUE", &values[1]));
  TestArray(create_file(path_).get(), {1, 1, 2}, {boolean.get()}).write_all(boolean.get(), values);
  EXPECT_TRUE(reads_as({path_}, values));
}

TEST_F(Hdf5Arrays, TheSpacingIsReadWhereTheFileGivesIt) {
  TestArray(create_file(path_).get(), {4, 5, 6}, {}).set_spacing({2, 0.5, 0.25});
  EXPECT_EQ(open_test_source({path_})->info().spacing, (std::array{2.0, 0.5, 0.25}));
}

TEST_F(Hdf5Arrays, VoxelsInOtherFilesAreNeverTakenForFill) {
  const std::string other = folder_ / "other.h5";
  TestVolume{{4, 5, 6}}.write(other);
  {
    const auto file = create_file(path_);
    const auto space = owned(H5Screate_simple(3, dims_of({4, 5, 6}).data(), nullptr));
    TestArray(
        file.get(), {4, 5, 6},
        {.configure =
             [&](hid_t creation) { H5Pset_virtual(creation, space.get(), "gone.h5", "v", space.get()); },
         .name = "virtual"});
    TestArray(
        file.get(), {4, 5, 6},
        {.configure = [](hid_t creation) { H5Pset_external(creation, "gone.raw", 0, 240); }, .name = "raw"});
    checked(H5Lcreate_external(other.c_str(), "volume", file.get(), "linked", H5P_DEFAULT, H5P_DEFAULT));
  }
  EXPECT_TRUE(
      is_error(read_all({path_, "virtual"}).damage.at(0).error.get(), ErrorCode::unreadable, {"gone.h5"}));
  EXPECT_TRUE(refuses({path_, "raw"}, ErrorCode::unsupported, {"external raw"}));
  EXPECT_TRUE(reads_as({path_, "linked"}, TestVolume{{4, 5, 6}}.voxels({{}, {4, 5, 6}})));
  std::remove(other.c_str());
  EXPECT_TRUE(refuses({path_, "linked"}, ErrorCode::not_found, {"other.h5"}));
}

TEST_F(Hdf5Arrays, WhatIsNoVolumeIsRefusedByName) {
  std::ofstream(path_) << "plain text";
  EXPECT_TRUE(refuses({path_}, ErrorCode::unsupported, {"not HDF5", "--shape"}));
  create_file(path_);
  EXPECT_TRUE(refuses({path_}, ErrorCode::not_found, {"no 3D array"}));
  TestArray(create_file(path_).get(), {4, 0, 6}, {});
  EXPECT_TRUE(refuses({path_}, ErrorCode::unsupported, {"empty"}));
  TestArray(create_file(path_).get(), {4, 5, 6}, {H5T_NATIVE_LDOUBLE});
  EXPECT_TRUE(refuses({path_}, ErrorCode::unsupported, {"float128"}));
  TestArray(create_file(path_).get(), {4, 5, 6}, {H5T_C_S1});
  EXPECT_TRUE(refuses({path_, "volume"}, ErrorCode::unsupported, {"strings"}));
}

}  // namespace
}  // namespace brickcache::test
