// How the policy names and orders things.
#pragma once

#include <bit>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>

#include "proto/error.h"
#include "proto/octree.h"
#include "proto/request.h"

namespace brickcache {

/// One level of one volume, for one state of its file. Never reused, so nothing cached under an old
/// state of a file can answer for a new one.
enum class LevelId : std::uint64_t {};
enum class ClientId : std::uint64_t {};
enum class BatchId : std::uint64_t {};
enum class JobId : std::uint64_t {};
enum class SlotId : std::uint32_t {};
enum class LeaseId : std::uint64_t { none = 0 };
enum class LoanId : std::uint64_t { none = 0 };

using TimePoint = std::chrono::steady_clock::time_point;

/// One failure often answers many requests.
using SharedError = std::shared_ptr<const Error>;

using LevelFilter = std::function<bool(LevelId)>;

/// A brick or a block.
struct NodeKey {
  LevelId level{};
  NodeId node;

  friend bool operator==(const NodeKey&, const NodeKey&) = default;

  struct Hash {
    std::size_t operator()(const NodeKey& key) const noexcept {
      return key.node.bits() + static_cast<std::uint64_t>(key.level) * 0x9e3779b97f4a7c15;
    }
  };
};

struct TileKey {
  LevelId level{};
  VoxelBox box;

  friend bool operator==(const TileKey&, const TileKey&) = default;

  struct Hash {
    std::size_t operator()(const TileKey& key) const noexcept {
      auto hash = static_cast<std::uint64_t>(key.level);
      for (int i = 0; i < kAxes; ++i)
        hash = hash * 0x9e3779b97f4a7c15 + static_cast<std::uint64_t>(key.box.lo[i]);
      return hash;
    }
  };
};

/// The order of every queue: higher priority first, then first come. "Less" is more urgent.
struct Urgency {
  Priority priority = 0;
  std::uint64_t arrival = 0;

  friend bool operator==(const Urgency&, const Urgency&) = default;
  friend auto operator<=>(const Urgency& a, const Urgency& b) {
    return std::tie(b.priority, a.arrival) <=> std::tie(a.priority, b.arrival);
  }
};

/// Voxels are 1, 2, 4 or 8 bytes wide.
inline constexpr std::size_t kWidthClasses = 4;

constexpr std::size_t width_class(std::size_t width) {
  return static_cast<std::size_t>(std::countr_zero(width));
}

/// What a tier counts. A hit or a miss is one request for one brick.
struct TierCounters {
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t evictions = 0;
  std::uint64_t used_bytes = 0;
};

}  // namespace brickcache
