// The base of the tests that write an HDF5 file and read it through the source.
#pragma once

#include "cache/source/source.h"
#include "tests/support/expectations.h"
#include "tests/support/test_volume.h"
#include "tools/private_daemon.h"

namespace brickcache::test {

class Hdf5Test : public testing::Test {
 protected:
  struct Read {
    Voxels voxels;
    std::vector<Damage> damage;
  };

  /// Into a buffer that holds a last tenant's voxels.
  static Read read(Source& source, const VoxelBox& box) {
    const std::size_t width = width_of(source.info().type);
    Voxels voxels(static_cast<std::size_t>(box.count()) * width, std::byte{0xdd});
    auto damage = source.read({voxels.data(), box, width});
    return {std::move(voxels), std::move(damage)};
  }

  static Read read_all(const VolumeSpec& spec) {
    const auto source = open_hdf5(spec);
    return read(*source, source->info().levels[0].box());
  }

  static testing::AssertionResult reads_as(const VolumeSpec& spec, const Voxels& expected) {
    const Read got = read_all(spec);
    if (!got.damage.empty()) return testing::AssertionFailure() << got.damage[0].error->what();
    return same_bytes(got.voxels, expected);
  }

  static testing::AssertionResult refuses(const VolumeSpec& spec, ErrorCode code, Words words) {
    return fails_with([&] { open_hdf5(spec); }, code, words);
  }

  TemporaryFolder folder_;
  std::string path_ = folder_ / "test.h5";
};

}  // namespace brickcache::test
