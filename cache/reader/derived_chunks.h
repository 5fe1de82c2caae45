// A reader's work on derived levels.
#pragma once

#include "cache/reader/protocol.h"
#include "cache/store/level_store.h"

namespace brickcache {

/// Returns the range of the stored voxels below the chunk. Throws `not_found` if it has been lost.
ValueRange load_chunk(const LevelStore& store, int level, BrickFormat brick, const VoxelView& chunk);

/// Makes the task's chunk from its inputs and stores it.
void build_chunk(const LevelStore& store, const ReaderTask& task, const ReaderTask::Derive& order,
                 const DerivedLevel& level, std::span<const std::byte> arena);

}  // namespace brickcache
