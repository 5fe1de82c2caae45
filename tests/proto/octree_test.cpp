#include "proto/octree.h"

#include <random>

#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

TEST(Octree, AnIdIsALeadingOneThenTheMortonCode) {
  constexpr std::uint64_t kLeaf = std::uint64_t{1} << 63;
  EXPECT_EQ(NodeId::of_brick({0, 0, 1}).bits(), kLeaf | 0b001);
  EXPECT_EQ(NodeId::of_brick({0, 1, 0}).bits(), kLeaf | 0b010);
  EXPECT_EQ(NodeId::of_brick({3, 0, 2}).bits(), kLeaf | 0b101'100);
  EXPECT_EQ(NodeId::of_brick(BrickCoord::all(NodeId::kBricksPerAxis - 1)).bits(), ~std::uint64_t{0});
}

TEST(Octree, EachAncestorIsTheEnclosingCube) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const auto at = BrickCoord::per_axis([&](int) { return static_cast<std::int64_t>(random() >> 43); });
    for (int height = 0; height <= NodeId::kDepth; ++height) {
      const NodeId node = NodeId::of_brick(at).ancestor(height);
      const auto lo = BrickCoord::per_axis([&](int axis) { return at[axis] >> height << height; });
      ASSERT_EQ(node.height(), height);
      ASSERT_EQ(node.bricks(), (BrickBox{lo, lo + BrickCoord::all(std::int64_t{1} << height)}));
    }
  }
}

TEST(BrickFormat, AGhostLayerReachesIntoTheNeighbours) {
  const BrickFormat brick{64, 2};
  EXPECT_EQ(brick.extent({0, 1, 2}), (VoxelBox{{-2, 62, 126}, {66, 130, 194}}));
  const VoxelBox region{{0, 62, 66}, {62, 63, 127}};
  EXPECT_EQ(brick.covering(region), (BrickBox{{0, 0, 1}, {1, 1, 2}}));
  EXPECT_EQ(brick.touching(region), (BrickBox{{-1, 0, 1}, {1, 2, 3}}));
  EXPECT_TRUE(brick.touching({{5, 5, 5}, {5, 9, 9}}).empty());
}

}  // namespace
}  // namespace brickcache::test
