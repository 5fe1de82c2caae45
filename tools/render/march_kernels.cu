#include "tools/render/march_kernel.cuh"

using namespace brickcache;

BRICKCACHE_KERNEL(uint8, std::uint8_t, DeviceView)
BRICKCACHE_KERNEL(int8, std::int8_t, DeviceView)
BRICKCACHE_KERNEL(uint16, std::uint16_t, DeviceView)
BRICKCACHE_KERNEL(int16, std::int16_t, DeviceView)
BRICKCACHE_KERNEL(uint32, std::uint32_t, DeviceView)
BRICKCACHE_KERNEL(int32, std::int32_t, DeviceView)
BRICKCACHE_KERNEL(uint64, std::uint64_t, DeviceView)
BRICKCACHE_KERNEL(int64, std::int64_t, DeviceView)
BRICKCACHE_KERNEL(float32, float, DeviceView)
BRICKCACHE_KERNEL(float64, double, DeviceView)
