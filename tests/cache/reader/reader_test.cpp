#include "cache/reader/reader.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "proto/byte_size.h"
#include "tools/harness/private_daemon.h"

namespace brickcache::test {
namespace {

std::string write_zarr(const std::string& path, const char* compressor) {
  std::filesystem::create_directory(path);
  std::ofstream(path + "/.zarray")
      << R"({"zarr_format": 2, "shape": [2, 2, 2], "chunks": [2, 2, 2], "dtype": "|u1", )"
      << R"("order": "C", "fill_value": 1, "filters": null, "compressor": )" << compressor << "}";
  return path;
}

TEST(Reader, AListingThatWasNotNeededIsNotTakenForAnotherVolumes) {
  const TemporaryFolder folder;
  std::vector<std::byte> arena(kKiB);
  const auto open = [&](const std::string& path) {
    return std::get<ReaderOutcome::Described>(
        Reader(arena, {}, {}).run({ReaderTask::Open(), {{path}, {}}}).body);
  };
  write_zarr(folder / "listed", R"({"id": "zlib"})");
  std::ofstream(folder / "listed/0.0.0") << "never read";
  const ReaderOutcome::Described listed = open(folder / "listed");
  const ReaderOutcome::Described other = open(write_zarr(folder / "other", "null"));
  ASSERT_FALSE(listed.listing.empty());

  Reader reader(arena, {}, {});
  reader.run({ReaderTask::Adopt{listed.listing}, {{}, listed.fingerprint}});
  EXPECT_EQ(reader.run({ReaderTask::Survey(), {other.info.spec, other.fingerprint}, {16, 1}}).error(),
            nullptr);
}

}  // namespace
}  // namespace brickcache::test
