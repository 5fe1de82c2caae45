// How long requests have waited for each stage, and from that, which one holds them up now.
#pragma once

#include <array>

#include "cache/policy/counters.h"

namespace brickcache {

struct StageTimes {
  using PerStage = std::array<double, kStageNames.size()>;

  PerStage total_seconds{};
  PerStage recent_shares{};   ///< Of the last second or two.
  double thread_seconds = 0;  ///< The processor time of the daemon's one thread.
  const char* bottleneck = "";
  const char* advice = "";
};

/// Only for the daemon's thread.
class StageClock {
 public:
  explicit StageClock(TimePoint now) : present_{now}, recent_{now}, earlier_{now} {}

  void enter(Stage stage, TimePoint now);
  StageTimes times(TimePoint now, bool opens_wait) const;

 private:
  struct Mark {
    TimePoint time;
    StageTimes::PerStage seconds{};
    double thread_seconds = 0;
  };

  Mark mark_at(TimePoint now) const;

  Stage stage_ = Stage::idle;
  Mark present_;
  Mark recent_;
  Mark earlier_;
};

}  // namespace brickcache
