#include "cache/model/zero_map.h"

#include <random>
#include <set>

#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

const BrickBox kOccupied{{}, {5, 6, 7}};

TEST(ZeroMap, KnowsTheBricksThatWereAddedAndNoOthers) {
  ZeroMap zeros(kOccupied, 1000);
  std::set<NodeId> added;
  std::mt19937 random(1);
  while (std::ssize(added) < kOccupied.count()) {
    const auto at =
        BrickCoord::per_axis([&](int i) { return static_cast<std::int64_t>(random()) % kOccupied.hi[i]; });
    zeros.add(NodeId::of_brick(at));
    added.insert(NodeId::of_brick(at));
    BrickBox{{}, {8, 8, 9}}.for_each([&](BrickCoord each) {
      const NodeId node = NodeId::of_brick(each);
      ASSERT_EQ(zeros.contains(node), added.contains(node) || !kOccupied.contains(each)) << to_string(each);
    });
  }
  EXPECT_TRUE(zeros.contains(NodeId())) << "emptiness is carried up to the root";
  EXPECT_EQ(zeros.nodes(), 1U);
}

TEST(ZeroMap, StaysWithinItsLimit) {
  ZeroMap zeros(NodeId::kAllBricks, 10);
  for (std::int64_t x = 0; x < 100; ++x) zeros.add(NodeId::of_brick({0, 0, 2 * x}));
  EXPECT_LE(zeros.nodes(), 10U);
  EXPECT_TRUE(zeros.contains(NodeId::of_brick({0, 0, 198})));
}

TEST(ZeroMap, WhatLiesBelowNoWrittenNodeIsZeroAtEveryHeight) {
  ZeroMap zeros(NodeId::kAllBricks, 10);
  zeros.set_written({NodeId::of_brick({0, 0, 4}).parent(), NodeId::of_brick({64, 0, 0}).parent()});
  EXPECT_FALSE(zeros.contains(NodeId::of_brick({1, 1, 5})));
  EXPECT_TRUE(zeros.contains(NodeId::of_brick({1, 1, 6})));
  EXPECT_TRUE(zeros.contains(NodeId::of_brick({0, 0, 0}).ancestor(2)));
  EXPECT_FALSE(zeros.contains(NodeId::of_brick({0, 0, 0}).ancestor(3)));
  EXPECT_FALSE(zeros.contains(NodeId::of_brick({127, 63, 63}).ancestor(6)));
}

}  // namespace
}  // namespace brickcache::test
