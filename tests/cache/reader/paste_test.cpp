#include "cache/reader/paste.h"

#include <random>

#include "cache/codec/shuffle.h"
#include "tests/support/dense_volume.h"
#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

TEST(Paste, TilesOfAnyShapeFillTheBlockAndGiveEachBrickItsRange) {
  std::mt19937 random(1);
  const auto up_to = [&](std::int64_t most) { return 1 + static_cast<std::int64_t>(random()) % most; };
  for (int round = 0; round < 200; ++round) {
    SCOPED_TRACE(round);
    const BrickFormat format{static_cast<int>(3 + up_to(13)), round % 3};
    const VoxelCoord shape{up_to(20), up_to(20), up_to(100)};
    const VoxelCoord corner = VoxelCoord::per_axis([&](int i) { return up_to(shape[i]) - 1; });
    const DenseVolume volume(
        TestVolume{shape, static_cast<VoxelType>(round % 10), random(), {corner, shape}});
    const std::size_t width = width_of(volume.type);
    const BrickBox bricks = format.covering(volume.box());
    const VoxelBox box = format.core(bricks).grown(format.ghost);
    Voxels block(static_cast<std::size_t>(box.count()) * width, std::byte{0xdd});
    std::vector<PastedBrick> found(static_cast<std::size_t>(bricks.count()));

    const Grid<TileUnit> tiles{VoxelCoord::per_axis([&](int i) { return up_to(shape[i]); })};
    tiles.cells_touching(volume.box()).for_each([&](TileCoord at) {
      const VoxelBox tile = tiles.cell(at) & volume.box();
      const Voxels plain = volume.voxels(tile);
      const VoxelView target{block.data(), box, width};
      std::vector<PastedBrick> parts;
      if (random() % 2 == 0) {
        parts = paste({plain.data(), tile, width}, target, volume.box(), format, volume.type);
      } else {
        Voxels shuffled(plain.size());
        Voxels kept(plain.size());
        brickcache::shuffle(plain, shuffled, width);
        parts = paste_shuffled({shuffled.data(), tile, width}, {&target, 1}, kept.data(), volume.box(),
                               format, volume.type)[0];
        EXPECT_TRUE(same_bytes(kept, plain));
      }
      for (const PastedBrick& part : parts) {
        found.at(part.index).nonzero |= part.nonzero;
        found.at(part.index).range.widen(part.range);
      }
    });
    ASSERT_TRUE(same_bytes(block, volume.voxels(box)));
    bricks.for_each([&](BrickCoord at) {
      const Voxels voxels = volume.voxels(format.extent(at));
      EXPECT_EQ(found[bricks.index_of(at)].nonzero, voxels != Voxels(voxels.size()));
      EXPECT_EQ(found[bricks.index_of(at)].range, volume.range(format.extent(at)));
    });
  }
}

}  // namespace
}  // namespace brickcache::test
