// One thread for each pixel. A warp covers 8 x 4 of them, so that its rays meet the same bricks.
#pragma once

#include "tools/render/march.h"

namespace brickcache {

template <class Voxel, Where kWhere, RenderMode kMode, class Field>
__device__ void draw(const Field& field, const Scene& scene, std::uint32_t* pixels, SampleCounts* counts) {
  __shared__ float table[kMaterials * sizeof(Material) / sizeof(float)];
  auto* materials = reinterpret_cast<Material*>(table);
  for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < kMaterials; i += blockDim.x * blockDim.y) {
    materials[i] = scene.materials[i];
  }
  __syncthreads();

  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  Ray<Voxel, Field, kWhere> ray(field, scene, materials, column, row);
  if (column < scene.width && row < scene.height) pixels[row * scene.width + column] = ray.trace(kMode);

  unsigned taken = ray.samples;
  unsigned wanted = ray.samples_at_wanted_level;
  for (int lanes = 16; lanes > 0; lanes /= 2) {
    taken += __shfl_xor_sync(~0U, taken, lanes);
    wanted += __shfl_xor_sync(~0U, wanted, lanes);
  }
  if ((threadIdx.y * blockDim.x + threadIdx.x) % 32 == 0 && taken > 0) {
    atomicAdd(&counts->taken, taken);
    atomicAdd(&counts->at_wanted_level, wanted);
  }
}

}  // namespace brickcache

// Each mode has a kernel, so that it takes only its own registers. Rays wait for memory, so more blocks at
// once are worth a few spills.
#define BRICKCACHE_KERNEL(name, Voxel, Field, where, mode, blocks)                            \
  extern "C" __global__ void __launch_bounds__(128, blocks)                                   \
      name##_##mode(const __grid_constant__ Field field, const __grid_constant__ Scene scene, \
                    std::uint32_t* pixels, SampleCounts* counts) {                            \
    draw<Voxel, Where::where, RenderMode::mode>(field, scene, pixels, counts);                \
  }
