// The subcommands of `brickcache` that have no folder of their own. Each throws on failure.
#pragma once

#include <cstdint>
#include <string>

#include "proto/byte_size.h"
#include "tools/cli/selection.h"
#include "tools/common/open_level.h"
#include "tools/common/region.h"

namespace brickcache {

void run_info(const VolumeCall& call, bool json);
void run_read(const VolumeCall& call, const Region& region, const std::string& output);
void run_brick(const VolumeCall& call, BrickCoord at, const std::string& output);

struct PreloadCall {
  std::vector<std::string> paths;
  Selection selection;
  Region region;
  Target target = Target::gpu;
  bool decoded = false;  ///< On the host, in blocks and not packed.
  bool levels = false;   ///< Derive the coarser levels instead.
};

/// `call` has all but the path, the time point and the channel.
void run_preload(const VolumeCall& call, const PreloadCall& preload);
void run_stop(const std::string& socket, bool force);
void run_stats(const std::string& socket, bool json, bool watch);
void run_generate(VoxelCoord shape, const std::string& output);
/// An empty path stands for everything.
void run_evict(const std::string& socket, const std::string& path, bool gpu_only);
}  // namespace brickcache
