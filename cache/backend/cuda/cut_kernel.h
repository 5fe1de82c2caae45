// The argument of the kernels in cut_kernel.cu.
#pragma once

#include <cstdint>

namespace brickcache {

inline constexpr unsigned kCutThreads = 256;
inline constexpr unsigned kCutsPerLaunch = 256;

/// Passed by value: a list in device memory would take a small upload, and those wait for the compute
/// engine.
struct CutList {
  std::uint64_t block;  ///< A device address.
  std::uint32_t block_row_voxels;
  std::uint32_t block_plane_voxels;
  std::uint32_t edge;
  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array has no device code.
  std::uint32_t first_voxel[kCutsPerLaunch];  ///< Of each brick, within the block.
  std::uint64_t slot[kCutsPerLaunch];         ///< Device addresses.
  // NOLINTEND(modernize-avoid-c-arrays)
};

static_assert(sizeof(CutList) <= 4096, "the limit on a kernel's arguments");

}  // namespace brickcache
