// Cuts resampled patches into jobs that each need a bounded number of their levels' cells. It knows no
// daemon.
#pragma once

#include <functional>
#include <vector>

#include "client/resampling/sample.h"

namespace brickcache::resampling {

/// The cells that a job needs of one level, each once.
struct Need {
  const Volume* volume = nullptr;
  std::uint16_t level = 0;
  std::vector<VoxelCoord> corners{};
  std::vector<Cell> cells{};  ///< Where they are, once that is known.
};

struct Job {
  struct Entry {
    std::uint32_t need = UINT32_MAX;  ///< This stands for a cell that is not reached.
    std::uint32_t cell = 0;
  };

  std::vector<Part> parts;
  std::vector<Need> needs;
  std::vector<Entry> entries;

  /// The parts' tables.
  std::vector<Cell> table() const;
};

/// Each voxel of the patches is in exactly one part of one job. A job's cells, which are cubes of this
/// `edge`, take `most_bytes`, unless waves move one voxel over more than that.
void for_each_job(const Draws& draws, std::int64_t edge, std::uint64_t most_bytes,
                  const std::function<void(Job&)>& carry_out);

}  // namespace brickcache::resampling
