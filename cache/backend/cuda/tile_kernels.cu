// Decodes packed tiles, and measures and cuts bricks out of the decoded ones. The work is in cache/warp/.
#include "cache/backend/cuda/tile_kernels.h"
#include "cache/warp/bricks.h"
#include "cache/warp/streams.h"
#include "cache/warp/unshuffle.h"

namespace {

using namespace brickcache;
using namespace brickcache::warp;

/// The grid is the streams of all tiles.
template <class Family>
__device__ void decode(const TileOrder* tiles, std::uint32_t count, std::uint32_t* failed) {
  __shared__ Family family;
  __shared__ Matches matches;
  std::uint32_t own = 0;
  for (std::uint32_t step = 1U << highest_bit(count); step > 0; step /= 2) {
    if (own + step < count && tiles[own + step].first_stream <= blockIdx.x) own += step;
  }
  const TileOrder tile = tiles[own];
  __builtin_assume(__isGlobal(tile.packed) && __isGlobal(tile.decoded) && __isGlobal(tile.scratch));
  if (!decode_stream(tile, blockIdx.x - tile.first_stream, family, matches) && leads()) failed[own] = 1;
}

/// The grid is (tiles, parts of one).
template <class Voxel>
__device__ void unshuffle(const TileOrder* tiles, std::uint32_t* failed) {
  const TileOrder tile = tiles[blockIdx.x];
  if (!unshuffle_tile<Voxel>(tile, blockIdx.y * kTileThreads + threadIdx.x, gridDim.y * kTileThreads))
    failed[blockIdx.x] = 1;
}

/// Here and below, the grid is (parts of a brick, bricks).
template <class Voxel>
__device__ void cut(const BrickOrder* bricks) {
  const BrickOrder brick = bricks[blockIdx.y];
  const int column = blockIdx.x * kTileThreads + threadIdx.x;
  if (column < brick.edge * brick.edge) cut_column<Voxel>(brick, column);
}

template <class Voxel>
__device__ void measure(const BrickOrder* bricks, ColumnValues* parts) {
  __shared__ ColumnValues found[kTileThreads];
  const BrickOrder brick = bricks[blockIdx.y];
  const int column = min(blockIdx.x * kTileThreads + threadIdx.x, brick.edge * brick.edge - 1U);
  ColumnValues& own = found[threadIdx.x];
  own = measure_column<Voxel>(brick, column);
  for (unsigned half = kTileThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x >= half) continue;
    const ColumnValues other = found[threadIdx.x + half];
    own = {fminf(own.lo, other.lo), fmaxf(own.hi, other.hi), own.nonzero | other.nonzero};
  }
  if (threadIdx.x == 0) parts[blockIdx.y * gridDim.x + blockIdx.x] = own;
}

}  // namespace

#define DECODER(name, Family, at_once)                                                     \
  extern "C" __global__ void __launch_bounds__(kThreads, at_once)                          \
      streams_##name(const TileOrder* tiles, std::uint32_t count, std::uint32_t* failed) { \
    decode<Family>(tiles, count, failed);                                                  \
  }
DECODER(lz4, Lz4Family, 32)
DECODER(deflate, DeflateFamily, 24)
DECODER(zstd, ZstdFamily, 16)

#define BY_WIDTH(width, Voxel)                                                                  \
  extern "C" __global__ void unshuffle_##width(const TileOrder* tiles, std::uint32_t* failed) { \
    unshuffle<Voxel>(tiles, failed);                                                            \
  }                                                                                             \
  extern "C" __global__ void cut_##width(const BrickOrder* bricks) {                            \
    cut<Voxel>(bricks);                                                                         \
  }
BY_WIDTH(1, std::uint8_t)
BY_WIDTH(2, std::uint16_t)
BY_WIDTH(4, std::uint32_t)
BY_WIDTH(8, std::uint64_t)

#define BY_TYPE(name, Voxel)                                                                 \
  extern "C" __global__ void measure_##name(const BrickOrder* bricks, ColumnValues* parts) { \
    measure<Voxel>(bricks, parts);                                                           \
  }
BY_TYPE(uint8, std::uint8_t)
BY_TYPE(int8, std::int8_t)
BY_TYPE(uint16, std::uint16_t)
BY_TYPE(int16, std::int16_t)
BY_TYPE(uint32, std::uint32_t)
BY_TYPE(int32, std::int32_t)
BY_TYPE(uint64, std::uint64_t)
BY_TYPE(int64, std::int64_t)
BY_TYPE(float32, float)
BY_TYPE(float64, double)
