// What the soak's parent and its clients share: a folder of volumes, and a board in a file that all map.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <string>
#include <vector>

#include "proto/request.h"
#include "proto/volume.h"
#include "util/os/mapping.h"

namespace brickcache {

struct SoakVolume {
  VolumeSpec spec;
  VoxelType type{};
  std::vector<VoxelCoord> shapes;  ///< Of the levels that are checked.
  std::string expected_prefix;

  /// A plain array that the daemon never sees.
  std::string expected_path(std::size_t level) const { return expected_prefix + std::to_string(level); }
};

std::vector<SoakVolume> soak_volumes(const std::string& folder);
void write_soak_volumes(const std::string& folder);

inline constexpr std::array kSoakPatterns{"scatter", "boxes", "sweep", "cancel", "hoard",
                                          "preload", "view",  "churn", "read",   "send"};

/// Clients are killed at any instruction, so they keep their counts here.
struct SoakBoard {
  using Count = std::atomic<std::uint64_t>;

  std::array<Count, kSoakPatterns.size()> checked_bricks;  ///< Or patches.
  Count wrong_bricks;
  Count timed_out;
  Count cancelled;
  /// For each client, the steady clock's time by which its present call must have returned.
  std::array<std::atomic<std::chrono::steady_clock::rep>, kMaxClients> due;
};

class SharedBoard {
 public:
  /// The first to ask creates it.
  explicit SharedBoard(const std::string& folder);

  SoakBoard* operator->() const { return reinterpret_cast<SoakBoard*>(mapping_.data()); }

 private:
  Mapping mapping_;
};

}  // namespace brickcache
