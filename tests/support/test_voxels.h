// The voxels of the tests' volumes, computed from their position on the CPU and on the GPU alike.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define BRICKCACHE_ANYWHERE __host__ __device__
#else
#define BRICKCACHE_ANYWHERE
#endif

namespace brickcache::test {

/// Odd, so not zero at any width. Narrower types keep the low bytes.
BRICKCACHE_ANYWHERE inline std::uint64_t test_voxel(std::uint64_t seed, std::int64_t z, std::int64_t y,
                                                    std::int64_t x) {
  std::uint64_t bits = seed * 0x9e3779b97f4a7c15 + static_cast<std::uint64_t>(z << 42 ^ y << 21 ^ x);
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return (bits ^ bits >> 31) | 1;
}

}  // namespace brickcache::test
