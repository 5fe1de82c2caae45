#pragma once

#include <memory>
#include "cache/model/level.h"
#include "server/catalog/used_files.h"

namespace brickcache {

/// What readers open for a level. The policy only passes it on.
struct LevelSource {
  SourceRef ref;
  VoxelType type;
  MissingValues missing;
  std::uint16_t stored_index = 0;
  std::int64_t as_of_ns = 0;
  std::shared_ptr<UsedFiles> used;
};

/// A task about this level, with nothing to do yet.
ReaderTask task_for(ReaderTask::Order order, const Level& level);

}  // namespace brickcache
