#include "tools/render/march_kernel.cuh"

using namespace brickcache;

#define EACH_MODE(name, Voxel, where, blocks)                          \
  BRICKCACHE_KERNEL(name, Voxel, DeviceView, where, composite, blocks) \
  BRICKCACHE_KERNEL(name, Voxel, DeviceView, where, maximum, blocks)   \
  BRICKCACHE_KERNEL(name, Voxel, DeviceView, where, isosurface, 4)     \
  BRICKCACHE_KERNEL(name, Voxel, DeviceView, where, slice, 4)
#define EXACT(name, Voxel) EACH_MODE(name##_in_slots, Voxel, in_slots, 6)
#define FILTERABLE(name, Voxel) EXACT(name, Voxel) EACH_MODE(name##_in_atlas, Voxel, in_atlas, 8)

FILTERABLE(uint8, std::uint8_t)
FILTERABLE(int8, std::int8_t)
FILTERABLE(uint16, std::uint16_t)
FILTERABLE(int16, std::int16_t)
FILTERABLE(float32, float)
EXACT(uint32, std::uint32_t)
EXACT(int32, std::int32_t)
EXACT(uint64, std::uint64_t)
EXACT(int64, std::int64_t)
EXACT(float64, double)
