#include "client/pool/dropped_arrays.h"

#include <set>

#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

struct StagedFence final : PoolView::Fence {
  bool passed() const override { return is_passed; }
  void require_reachable() const override {
    if (has_failed) throw Error(ErrorCode::device, "the context is lost");
  }
  void precede(CUstream_st* /*stream*/) const override {}

  bool is_passed = false;
  bool has_failed = false;
};

constexpr std::size_t kLimitBytes = 1 << 20;

class Dropping : public testing::Test {
 protected:
  /// As a loop does that never waits for the GPU. Returns how many steps it gets ahead.
  std::size_t run_ahead(std::size_t bytes) {
    std::size_t steps = 0;
    for (std::byte* memory = nullptr; steps < 10'000 && (memory = arrays_->try_allocate(bytes)) != nullptr;
         ++steps)
      arrays_->drop(memory, bytes, fences_.emplace_back(std::make_shared<StagedFence>()));
    return steps;
  }

  std::vector<std::byte> addresses_{20'000};
  std::size_t allocations_ = 0;
  std::set<std::byte*> in_use_;
  std::vector<std::shared_ptr<StagedFence>> fences_;
  std::unique_ptr<DroppedArrays> arrays_ = std::make_unique<DroppedArrays>(
      kLimitBytes,
      DroppedArrays::Driver{
          .allocate =
              [this](std::size_t /*bytes*/) { return *in_use_.insert(&addresses_.at(allocations_++)).first; },
          .free_now = [this](std::byte* memory) { EXPECT_EQ(in_use_.erase(memory), 1U); },
          .free_after =
              [this](std::byte* memory, const PoolView::Fence& /*unused*/) {
                EXPECT_EQ(in_use_.erase(memory), 1U);
                return fences_.back();
              }});
};

TEST_F(Dropping, ALoopThatRunsAheadGoesOnAsTheGpuDoesAndTakesNoNewMemory) {
  ASSERT_EQ(run_ahead(kLimitBytes / 4), 5U);
  fences_[0]->is_passed = true;
  EXPECT_EQ(run_ahead(kLimitBytes / 4), 1U);
  EXPECT_EQ(allocations_, 5U);
  arrays_.reset();
  EXPECT_TRUE(in_use_.empty());
}

TEST_F(Dropping, MemoryOfAnotherSizeIsFreedButNotWhileItMayBeInUse) {
  run_ahead(kLimitBytes / 4);
  fences_[0]->is_passed = fences_[1]->is_passed = true;
  EXPECT_EQ(run_ahead(100), 0U);
  EXPECT_EQ(in_use_.size(), 2U);
}

TEST_F(Dropping, AnArrayBeyondTheLimitIsNotKeptAndTheNextWaitsForIt) {
  ASSERT_EQ(run_ahead(2 * kLimitBytes), 1U);
  EXPECT_TRUE(in_use_.empty());
  fences_[0]->is_passed = true;
  EXPECT_EQ(run_ahead(2 * kLimitBytes), 1U);
}

TEST_F(Dropping, TinyOnesAreBoundedInNumberAndAFailedGpuIsNotWaitedFor) {
  EXPECT_LT(run_ahead(1), 5000U);
  fences_.back()->has_failed = true;
  EXPECT_TRUE(fails_with([&] { arrays_->try_allocate(1); }, ErrorCode::device));
}

}  // namespace
}  // namespace brickcache::test
