// Which volumes are open or cached, and which parts of them are resident.
#pragma once

#include <string>
#include <vector>

#include "cache/policy/scheduler.h"

namespace brickcache {

struct CatalogEntry;

/// One tier's bricks of one level. A map has a digit for each cell, row by row: 0 if none of the bricks
/// behind it is there, 9 if all are, and otherwise from 1 to 8.
struct Residence {
  std::uint64_t bricks = 0;
  std::vector<std::string> front;  ///< Rows along y, cells along x.
  std::vector<std::string> top;    ///< Rows along z, cells along x.
};

struct LevelStatus {
  std::size_t index = 0;
  bool labels = false;
  BrickCoord bricks;
  Residence gpu;
  Residence host;
};

struct VolumeStatus {
  std::uint64_t id = 0;
  VolumeSpec spec;  ///< With a path that is fit to be shown.
  VoxelType type{};
  VoxelCoord shape;
  std::uint64_t handles = 0;
  std::uint64_t gpu_bytes = 0;
  std::uint64_t host_bytes = 0;       ///< As if it were in slots.
  std::vector<LevelStatus> levels{};  ///< Those that have anything resident.
};

inline constexpr std::size_t kMaxShownVolumes = 32;

VolumeStatus status_of(const CatalogEntry& entry);

/// Walks through both pools. Those with the most in them come first.
std::vector<VolumeStatus> resident_volumes(const std::vector<const CatalogEntry*>& entries,
                                           const Scheduler& scheduler);

}  // namespace brickcache
