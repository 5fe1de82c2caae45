// What the GPU's kernels do with a packed tile, on this thread.
#pragma once

#include "cache/warp/tile_order.h"

namespace brickcache::warp {

/// False if it is damaged.
bool decode_on_host(const TileOrder& tile, std::size_t width);

}  // namespace brickcache::warp
