// The argument of the kernels in gather_kernel.cu.
#pragma once

#include <cstdint>

namespace brickcache {

inline constexpr unsigned kGatherThreads = 256;
inline constexpr unsigned kGatherPlanes = 8;   ///< Of a piece, for each thread block.
inline constexpr unsigned kGatherArea = 4096;  ///< And so many voxels of each.
inline constexpr unsigned kPiecesPerLaunch = 168;

/// Passed by value, so that a launch needs no memory of its own. Strides count voxels.
struct GatherList {
  struct Entry {
    std::uint64_t from;  ///< The device addresses of the piece's first voxel.
    std::uint64_t to;
    std::uint16_t planes;
    std::uint16_t rows;
    std::uint16_t columns;
  };

  std::int64_t to_z;
  std::int64_t to_y;
  std::int32_t to_x;
  std::uint32_t from_z;
  std::uint32_t from_y;
  std::uint32_t from_x;
  bool dense;                      ///< Each piece is a whole array, and has strides of its own.
  Entry pieces[kPiecesPerLaunch];  // NOLINT(modernize-avoid-c-arrays): std::array has no device code.
};

static_assert(sizeof(GatherList) <= 4096, "the limit on a kernel's arguments");

}  // namespace brickcache
