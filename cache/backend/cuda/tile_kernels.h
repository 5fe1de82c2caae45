// What the kernels in tile_kernels.cu ask of their launches.
#pragma once

namespace brickcache {

/// In a thread block, but for the decoders: theirs is one warp.
inline constexpr unsigned kTileThreads = 256;

}  // namespace brickcache
