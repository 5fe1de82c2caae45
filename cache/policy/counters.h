// What the policy tells of itself.
#pragma once

#include <array>

#include "cache/policy/loader.h"

namespace brickcache {

/// What the open requests are waiting for.
enum class Stage : std::uint8_t { idle, leases, reading, deriving, packing, uploading };

inline constexpr std::array kStageNames{"idle", "leases", "reading", "deriving", "packing", "uploading"};

struct QueueDepths {
  std::uint64_t admission_batches = 0;
  std::uint64_t reading_bricks = 0;
  std::uint64_t deriving_chunks = 0;
  std::uint64_t packing_tiles = 0;
  std::uint64_t uploading_bricks = 0;
};

struct ClientUsage {
  ClientId id{};
  std::uint64_t charged_bytes = 0;
  std::uint64_t queued_bricks = 0;
  bool interactive = false;
};

struct CacheCounters {
  TierCounters gpu;
  TierCounters host;
  TierCounters tiles;
  PackedCounters packed;
  DecodingCounters decoding;
  UploadCounters uploads;
  QueueDepths queues;
  std::uint64_t resident_bricks = 0;
  std::uint64_t zero_bricks = 0;
  std::uint64_t skipped_bricks = 0;
  std::uint64_t derived_chunks = 0;
  std::uint64_t failed = 0;
  std::uint64_t cancelled = 0;
  std::uint64_t timed_out = 0;
  std::uint64_t leases = 0;
  std::uint64_t loans = 0;
  std::uint64_t clients = 0;
  std::uint64_t interactive_clients = 0;
  std::uint64_t open_requests = 0;
};

}  // namespace brickcache
