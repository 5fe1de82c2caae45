#include "util/os/thread_team.h"

#include <atomic>
#include <future>

#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

TEST(ThreadTeam, EachIndexOfEachCallersLoopIsWorkedOnce) {
  ThreadTeam team;
  std::vector<std::future<void>> callers(4);
  for (auto& caller : callers) {
    caller = std::async(std::launch::async, [&] {
      for (std::size_t count = 0; count < 200; ++count) {
        std::vector<int> visits(count);
        team.run(count, [&](std::size_t i) { ++visits[i]; }, [] {});
        ASSERT_THAT(visits, testing::Each(1));
      }
    });
  }
}

TEST(ThreadTeam, AFailureEndsTheLoopAndIsThrownWhenNoCallIsRunning) {
  ThreadTeam team;
  std::atomic<int> running = 0;
  const auto work = [&](std::size_t i) {
    if (i == 50) throw std::domain_error("enough");
    ++running;
    std::this_thread::yield();
    --running;
  };
  EXPECT_THROW(team.run(SIZE_MAX / 2, work, [] {}), std::domain_error);
  EXPECT_EQ(running, 0);
  EXPECT_THROW(
      team.run(SIZE_MAX / 2, [](std::size_t) {}, [] { throw std::range_error("enough"); }), std::range_error);
}

}  // namespace
}  // namespace brickcache::test
