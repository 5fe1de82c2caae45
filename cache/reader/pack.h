// Reads tiles into the arena as packed ones.
#pragma once

#include "cache/source/source.h"

namespace brickcache {

/// One after the other. Each may take its even share of the room.
std::vector<StepResult> pack_tiles(Array& array, std::span<const VoxelBox> tiles, PackAs form, Bytes room);

}  // namespace brickcache
