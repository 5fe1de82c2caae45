#include "server/monitor/stage_clock.h"

#include <algorithm>
#include <ctime>

#include "server/monitor/measures.h"

namespace brickcache {
namespace {

constexpr std::array<const char*, kStageNames.size()> kAdvice{
    "The daemon is waiting for its clients.",
    "Requests wait for leases to be released. Look for a client that keeps its quota full, or raise --quota "
    "or --gpu-memory.",
    "Requests wait for files to be read and decoded. Preload them, or raise --host-memory if blocks are "
    "being evicted.",
    "Coarser levels are being computed. They are kept in the cache folder, so this happens once for a file.",
    "A preload is reading chunks into the host pool, at the speed of their storage.",
    "Requests wait for copies into slots. If bricks are being evicted and fetched again, raise "
    "--gpu-memory."};

double thread_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

StageClock::Mark StageClock::mark_at(TimePoint now) const {
  Mark mark{now, present_.seconds};
  mark.seconds[static_cast<std::size_t>(stage_)] += Seconds(now - present_.time).count();
  return mark;
}

void StageClock::enter(Stage stage, TimePoint now) {
  present_ = mark_at(now);
  stage_ = stage;
  if (now - recent_.time < std::chrono::seconds(1)) return;
  // After a long silence, the time before it says nothing of the present.
  const bool silence = now - recent_.time > std::chrono::seconds(3);
  present_.thread_seconds = thread_seconds();
  earlier_ = silence ? present_ : recent_;
  recent_ = present_;
}

StageTimes StageClock::times(TimePoint now, bool opens_wait) const {
  const Mark& start = now - recent_.time >= std::chrono::seconds(1) ? recent_ : earlier_;
  const double window = std::max(Seconds(now - start.time).count(), 1e-6);
  StageTimes times{mark_at(now).seconds, {}, thread_seconds()};
  auto& shares = times.recent_shares;
  for (std::size_t i = 0; i < shares.size(); ++i)
    shares[i] = (times.total_seconds[i] - start.seconds[i]) / window;
  // Requests that are answered at once wait for no stage, but they do keep this thread busy.
  if (window > 0.5 && times.thread_seconds - start.thread_seconds > 0.9 * window) {
    times.bottleneck = "scheduling";
    times.advice =
        "The daemon's one thread is fully used. Ask for bricks in larger batches, or use a larger --brick.";
    return times;
  }
  const auto longest =
      shares[0] > 0.5 ? 0 : std::max_element(shares.begin() + 1, shares.end()) - shares.begin();
  const auto stage = static_cast<std::size_t>(shares[longest] > 0 ? longest : 0);
  times.bottleneck = kStageNames[stage];
  times.advice = kAdvice[stage];
  if (stage == 0 && opens_wait) {
    times.bottleneck = "opening";
    times.advice = "Opens wait for others that are slow. Look for storage or a server that does not answer.";
  }
  return times;
}

}  // namespace brickcache
