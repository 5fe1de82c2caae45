// The daemon's figures, as JSON and as Prometheus text. Neither names any file.
#pragma once

#include <string>

#include "cache/policy/scheduler.h"

namespace brickcache {

struct Snapshot {
  DaemonInfo daemon;
  MemoryPlan plan;
  CacheCounters cache;
  std::uint64_t volumes = 0;
  std::uint64_t readers = 0;
  std::uint64_t readers_lost = 0;
  std::uint64_t segments_pinning = 0;
  std::uint64_t uptime_seconds = 0;
};

std::string stats_json(const Snapshot& snapshot);
std::string stats_metrics(const Snapshot& snapshot);

}  // namespace brickcache
