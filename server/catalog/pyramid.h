// Which levels are derived from a volume's stored one.
#pragma once

#include <functional>
#include <vector>

#include "cache/model/level.h"
#include "cache/model/memory_plan.h"

namespace brickcache {

/// Adds levels to `info` until one fits in a brick. Each halves the axes whose voxels are not already half
/// as long again as the shortest, so coarse voxels come close to cubes.
void add_derived_levels(VolumeInfo& info, const MemoryPlan& plan);

/// All levels of such an `info`, for one method of deriving.
std::vector<SharedLevel> make_pyramid(const VolumeInfo& info, const std::vector<SharedLevel>& stored,
                                      const MemoryPlan& plan, const std::function<LevelId()>& next_id);

}  // namespace brickcache
