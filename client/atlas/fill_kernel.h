// The argument of the kernels in fill_kernel.cu.
#pragma once

#include <cstdint>

namespace brickcache {

inline constexpr unsigned kFillThreads = 256;
inline constexpr unsigned kFillsPerLaunch = 168;

/// As `TexelCoding` has it. Uploads from the host use it too.
template <class Texel>
constexpr Texel texel_of(Texel voxel, std::int32_t base, std::uint32_t shift) {
  return static_cast<Texel>((voxel - base) << shift);
}

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array has no device code.
struct FillList {
  struct Entry {
    std::uint64_t slot;
    std::uint16_t corner[3];  ///< In the texture: x, y and z.
    std::uint16_t shift;      ///< These two are its `TexelCoding`.
    std::int32_t base;
  };

  unsigned long long surface;
  std::uint32_t edge;

  Entry bricks[kFillsPerLaunch];
};
// NOLINTEND(modernize-avoid-c-arrays)

static_assert(sizeof(FillList) <= 4096, "the limit on a kernel's arguments");

}  // namespace brickcache
