#include "cache/model/memory_plan.h"

#include "cache/model/level_layout.h"
#include "proto/byte_size.h"
#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

const LevelInfo kLarge{VoxelCoord::all(2048), VoxelCoord::all(64), 512 * kKiB};

MemoryPlan plan_for(int brick, std::uint64_t gpu_bytes, std::uint64_t host_bytes) {
  return plan_memory({brick, 1}, {gpu_bytes, host_bytes, std::nullopt, 16, 2 * kMiB});
}

/// The size that an error advises after `option`.
std::uint64_t advised(const Error& error, const std::string& option) {
  const std::string message = error.what();
  const std::size_t start = message.rfind(option) + option.size() + 1;
  return parse_size(message.substr(start, message.find(' ', start) - start));
}

/// Raises whichever budget a refusal names, as a user would, until the level is served.
MemoryPlan follow_advice(int brick, std::uint64_t gpu_bytes, std::uint64_t host_bytes, const LevelInfo& level,
                         std::size_t width) {
  for (int refusals = 0;; ++refusals) {
    try {
      const MemoryPlan plan = plan_for(brick, gpu_bytes, host_bytes);
      [[maybe_unused]] const LevelLayout layout(plan, level, width);
      return plan;
    } catch (const Error& error) {
      if (refusals == 5) throw;
      if (std::string_view(error.what()).find("--host-memory") != std::string_view::npos) {
        host_bytes = advised(error, "--host-memory");
      } else {
        gpu_bytes = advised(error, "--gpu-memory");
      }
    }
  }
}

TEST(MemoryPlan, EveryPlanKeepsToItsBudgetsAndEveryAdviceWorks) {
  for (const int brick : {16, 33, 64, 128, 256}) {
    for (std::uint64_t gpu = kMiB; gpu < 200 * kGiB; gpu = gpu * 7 / 2) {
      for (std::uint64_t host = kMiB; host < 2000 * kGiB; host *= 5) {
        for (const std::size_t width : {1, 8}) {
          const MemoryPlan plan =
              follow_advice(brick, gpu, host, {kLarge.shape, {{1, 2048, 2048}}, 4 * kMiB * width}, width);
          ASSERT_LE(plan.device_bytes(), plan.budgets.gpu_bytes);
          ASSERT_LE(plan.arena_bytes() + 3 * plan.decoding_bytes, plan.budgets.host_bytes);
          ASSERT_GE(plan.quota_bytes, plan.slots.slot_bytes(width));
          ASSERT_LE(plan.quota_bytes / plan.slots.slot_bytes(width), plan.slots.capacity(width) / 2);
          ASSERT_GE(plan.passage.segment_bytes, plan.decoding_bytes);
        }
      }
    }
  }
}

TEST(LevelLayout, BlocksShrinkForSmallBudgetsAndSmallVolumes) {
  EXPECT_EQ(LevelLayout(plan_for(64, 8 * kGiB, 8 * kGiB), kLarge, 2).block_height(), 2);
  EXPECT_EQ(LevelLayout(plan_for(64, 8 * kGiB, 128 * kMiB), kLarge, 2).block_height(), 1);
  EXPECT_EQ(LevelLayout(plan_for(64, 256 * kMiB, 8 * kGiB), kLarge, 2).block_height(), 1)
      << "to fit the staging";
  const LevelLayout thin(plan_for(64, 8 * kGiB, 8 * kGiB), {{10, 128, 300}}, 2);
  EXPECT_EQ(thin.block(thin.block_of(NodeId::of_brick({}))).box, (VoxelBox{{-1, -1, -1}, {65, 129, 257}}));
}

TEST(LevelLayout, RefusesWhatNoBudgetCouldServe) {
  const MemoryPlan plan = plan_for(16, kGiB, 1000 * kGiB);
  const auto refused = [&](const LevelInfo& level) {
    return fails_with([&] { LevelLayout(plan, level, 1); }, ErrorCode::over_limit, {"past the limit"});
  };
  EXPECT_TRUE(refused({{1, 1, (1 << 25) + 1}}));
  EXPECT_TRUE(refused({VoxelCoord::all(1 << 24)}));
  EXPECT_TRUE(refused({kLarge.shape, {{512, 2048, 2048}}, 2 * kGiB}));
}

}  // namespace
}  // namespace brickcache::test
