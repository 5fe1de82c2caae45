// The daemon's figures, as JSON and as Prometheus text.
#pragma once

#include <string>

#include "server/monitor/measures.h"
#include "server/monitor/stage_clock.h"
#include "server/monitor/volume_status.h"
#include "server/workers/reader_pool.h"

namespace brickcache {

struct ClientStatus {
  pid_t pid = 0;
  std::string program;
  ClientUsage usage;
};

/// It shares nothing that changes, so any thread may read it.
struct Snapshot {
  DaemonInfo daemon;
  MemoryPlan plan;
  CacheCounters cache;
  Measures measures;
  StageTimes stages;
  ReaderCounters readers;
  std::uint64_t volumes = 0;
  std::uint64_t segments_pinning = 0;
  std::uint64_t segments_unpinned = 0;
  double uptime_seconds = 0;
  std::vector<ClientStatus> clients;
  std::vector<VolumeStatus> open_volumes;
  std::shared_ptr<const std::vector<VolumeStatus>> resident_volumes{};  ///< If they were asked for.
};

/// Paths, arrays' names and clients' programs.
enum class Names : bool { withheld, shown };

std::string stats_json(const Snapshot& snapshot, Names names);
std::string stats_metrics(const Snapshot& snapshot, Names names);

}  // namespace brickcache
