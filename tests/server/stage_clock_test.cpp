#include "server/monitor/stage_clock.h"

#include <gtest/gtest.h>

namespace brickcache::test {
namespace {

using std::chrono::milliseconds;

TEST(StageClock, TheStageThatHeldRequestsUpLongestOfLateIsTheBottleneck) {
  TimePoint now;
  StageClock clock(now);
  for (const Stage stage : {Stage::uploading, Stage::deriving, Stage::packing, Stage::reading, Stage::idle}) {
    for (int turn = 0; turn < 30; ++turn) {
      clock.enter(stage, now += milliseconds(30));
      clock.enter(Stage::leases, now += milliseconds(70));
    }
    EXPECT_STREQ(clock.times(now, false).bottleneck, kStageNames[static_cast<std::size_t>(stage)]);
  }
  EXPECT_NEAR(clock.times(now, false).total_seconds[static_cast<std::size_t>(Stage::packing)], 2.1, 1e-6);
}

TEST(StageClock, AThreadWithNoTimeToSpareIsTheBottleneck) {
  const TimePoint start;
  const StageClock clock(start);
  while (clock.times(start, false).thread_seconds < 0.6) {
  }
  EXPECT_STREQ(clock.times(start + milliseconds(600), false).bottleneck, "scheduling");
}

}  // namespace
}  // namespace brickcache::test
