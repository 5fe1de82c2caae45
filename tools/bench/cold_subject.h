// A daemon whose slots hold a whole volume of `photon_pattern`, for the parts that time loads from files.
#pragma once

#include <sched.h>

#include "tools/bench/bench.h"

namespace brickcache {

struct ColdLoad {
  double seconds = 0;
  double rate = 0;                      ///< In GB/s of slot bytes.
  double cpu_seconds_per_gigabyte = 0;  ///< Of the daemon and its readers.
  double gpu_share = 0;                 ///< Of the decoding.
};

class ColdSubject {
 public:
  /// On a GPU it has the default budgets.
  ColdSubject(const BenchCall& call, VoxelCoord shape, std::vector<std::string> options = {});

  /// From opening the file until the last lease is in hand. Then it checks every voxel, and evicts
  /// everything.
  ColdLoad load(const std::string& path, int own_cores = CPU_SETSIZE);

 private:
  VoxelCoord shape_;
  PrivateDaemon daemon_;
  Client client_;
};

/// While it lives, this thread and what it starts keep to so many of its cores.
class FewerCores {
 public:
  explicit FewerCores(int cores);
  FewerCores(const FewerCores&) = delete;
  FewerCores& operator=(const FewerCores&) = delete;
  ~FewerCores() { ::sched_setaffinity(0, sizeof all_, &all_); }

 private:
  cpu_set_t all_{};
};

/// Whole layers of 256³ blocks, with so many bytes or more.
VoxelCoord cold_shape(std::uint64_t bytes);

}  // namespace brickcache
