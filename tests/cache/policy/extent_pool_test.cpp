#include "cache/policy/tiers/extent_pool.h"

#include <array>

#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

constexpr std::uint64_t kUnit = kAlignmentBytes;

/// Two segments of four units, filled with extents 0 to 7.
class ExtentPoolTest : public testing::Test {
 protected:
  ExtentPoolTest() {
    for (std::size_t i = 0; i < 8; ++i) pool_.place(extents_[i], kUnit);
  }

  void let_go(std::initializer_list<std::size_t> indices) {
    for (const std::size_t i : indices) pool_.let_go(extents_[i]);
  }

  void TearDown() override { pool_.check_invariants(); }

  std::array<Extent, 10> extents_;
  std::vector<std::ptrdiff_t> evicted_;
  Seals seals_;
  ExtentPool pool_{{kUnit, 4 * kUnit, 2}, seals_, [this](Extent& extent) {
                     evicted_.push_back(&extent - extents_.data());
                   }};
};

TEST_F(ExtentPoolTest, ACellIsTakenWholeAndNeverAcrossTheGrid) {
  let_go({1, 2, 7, 4, 5, 6});
  ASSERT_TRUE(pool_.place_in_cell(extents_[8], 2 * kUnit, 2 * kUnit, false));
  EXPECT_THAT(evicted_, ElementsAre(4, 5));
  ASSERT_TRUE(pool_.place_in_cell(extents_[9], 2 * kUnit, 2 * kUnit, false));
  EXPECT_FALSE(pool_.place_in_cell(extents_[4], 2 * kUnit, 2 * kUnit, false)) << "1 and 2 lie in two cells";
  EXPECT_THAT(evicted_, ElementsAre(4, 5, 6, 7));
}

TEST_F(ExtentPoolTest, EqualExtentsGoInLruOrder) {
  let_go({5, 2, 7, 5});
  ASSERT_TRUE(pool_.place(extents_[8], kUnit));
  ASSERT_TRUE(pool_.place(extents_[9], kUnit));
  EXPECT_THAT(evicted_, ElementsAre(2, 7));
}

TEST_F(ExtentPoolTest, ALargerExtentEvictsOnlyTheOldestAndItsOlderNeighbour) {
  let_go({1, 6, 4, 2, 0, 3, 5, 7});
  ASSERT_TRUE(pool_.place(extents_[8], 2 * kUnit));
  EXPECT_THAT(evicted_, UnorderedElementsAre(1, 2));
}

TEST_F(ExtentPoolTest, NothingIsEvictedForAnExtentThatWouldCrossASegmentOrAHeldOne) {
  let_go({0, 2, 3, 4, 5, 7});
  EXPECT_FALSE(pool_.place(extents_[8], 3 * kUnit));
  EXPECT_TRUE(evicted_.empty());
}

TEST_F(ExtentPoolTest, ATileMayCrossASegment) {
  let_go({0, 2, 3, 4, 5, 7});
  extents_[8].kind = Extent::Kind::tile;
  ASSERT_TRUE(pool_.place(extents_[8], 3 * kUnit));
  EXPECT_THAT(evicted_, UnorderedElementsAre(2, 3, 4));
}

TEST_F(ExtentPoolTest, AUseUnderItsSealSparesAnExtentAndEvictionBreaksTheSeal) {
  const std::uint64_t first = pool_.seal(extents_[0]);
  const std::uint64_t second = pool_.seal(extents_[1]);
  let_go({0, 1});
  seals_.take_changes();
  EXPECT_TRUE(pool_.touch(extents_[0].offset, first));
  ASSERT_TRUE(pool_.place(extents_[8], kUnit));
  EXPECT_THAT(evicted_, ElementsAre(1));
  EXPECT_THAT(seals_.take_changes(), ElementsAre(testing::FieldsAre(extents_[8].offset, 0)));
  EXPECT_NE(pool_.seal(extents_[8]), second);
  EXPECT_FALSE(pool_.touch(extents_[8].offset, second));
}

TEST_F(ExtentPoolTest, FreedNeighboursMerge) {
  for (const std::size_t i : {4, 6, 5}) pool_.free(extents_[i]);
  EXPECT_TRUE(pool_.place(extents_[8], 3 * kUnit));
  EXPECT_EQ(pool_.used_bytes(), 8 * kUnit);
}

}  // namespace
}  // namespace brickcache::test
