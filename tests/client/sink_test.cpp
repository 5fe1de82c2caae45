#include "client/reading/sink.h"

#include <gtest/gtest.h>

#include <atomic>

namespace brickcache::test {
namespace {

// A task is packed into one pinned buffer of that size.
TEST(Tasks, KeepToTheirBytesWhateverTheStep) {
  constexpr std::int64_t kMostBytes = 1 << 20;
  ThreadTeam team;
  for (const std::int64_t step : {0, 1, 3, 1000}) {
    for (const VoxelCoord count : {VoxelCoord{90, 100, 700}, {1, 1, 3'000'000}, {70'000, 30, 1}}) {
      const FoundPiece piece{{{}, count}};
      std::atomic<std::int64_t> voxels = 0;
      run_in_tasks(team, {&piece, 1}, {VoxelCoord::all(step), {}, 4}, 1024, kMostBytes,
                   [&](std::span<const FoundPiece> some) {
                     std::int64_t bytes = 0;
                     for (const FoundPiece& found : some) {
                       bytes += 4 * found.piece.count.product() + kPiecePaddingBytes;
                       voxels += found.piece.count.product();
                     }
                     EXPECT_LE(bytes, kMostBytes) << step;
                   });
      EXPECT_EQ(voxels, count.product());
    }
  }
}

}  // namespace
}  // namespace brickcache::test
