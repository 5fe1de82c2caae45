// The base of the tests that write an HDF5 file and read it through the source.
#pragma once

#include "cache/model/read_job.h"
#include "cache/source/source.h"
#include "server/catalog/level_source.h"
#include "tests/support/expectations.h"
#include "tests/support/test_volume.h"
#include "tools/harness/private_daemon.h"

namespace brickcache::test {

/// Level 0 of a source, with all that it needs to stay open.
class TestSource {
 public:
  explicit TestSource(const VolumeSpec& spec) : source_(open_source({spec, files_, scratch_})) {}

  const VolumeInfo& info() const { return source_.info; }
  std::vector<Damage> read(const VoxelView& tile) { return source_.levels[0]->read(tile); }
  bool may_be_sparse() const { return source_.levels[0]->may_be_sparse(); }
  std::optional<std::vector<VoxelBox>> written() { return source_.levels[0]->written(); }

 private:
  Files files_;
  Scratch scratch_;
  Source source_;
};

inline std::unique_ptr<TestSource> open_test_source(const VolumeSpec& spec) {
  return std::make_unique<TestSource>(spec);
}

class Hdf5Test : public testing::Test {
 protected:
  struct Read {
    Voxels voxels;
    std::vector<Damage> damage;
  };

  /// Into a buffer that holds a last tenant's voxels.
  static Read read(TestSource& source, const VoxelBox& box) {
    const std::size_t width = width_of(source.info().type);
    Voxels voxels(static_cast<std::size_t>(box.count()) * width, std::byte{0xdd});
    auto damage = source.read({voxels.data(), box, width});
    return {std::move(voxels), std::move(damage)};
  }

  static Read read_all(const VolumeSpec& spec) {
    const auto source = open_test_source(spec);
    return read(*source, source->info().levels[0].box());
  }

  static testing::AssertionResult reads_as(const VolumeSpec& spec, const Voxels& expected) {
    const Read got = read_all(spec);
    if (!got.damage.empty()) return testing::AssertionFailure() << got.damage[0].error->what();
    return same_bytes(got.voxels, expected);
  }

  static testing::AssertionResult refuses(const VolumeSpec& spec, ErrorCode code, Words words) {
    return fails_with([&] { open_test_source(spec); }, code, words);
  }

  TemporaryFolder folder_;
  std::string path_ = folder_ / "test.h5";
};

}  // namespace brickcache::test
