// The arguments of the kernels in gather_kernel.cu.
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

/// Pieces that are read through a table of slots. Triples are z, y and x.
// NOLINTBEGIN(modernize-avoid-c-arrays)
struct SlotList {
  struct Entry {
    std::uint64_t to;
    std::uint32_t first_block;
    std::uint16_t table;  ///< Where in `words` its bricks' offsets start.
    std::uint16_t count[3];
    std::uint16_t first[3];  ///< Its first voxel, in its first brick.
    std::uint16_t brick_rows;
    std::uint16_t brick_columns;
  };

  static constexpr unsigned kWords = 1008;
  static constexpr unsigned kEntryWords = sizeof(Entry) / sizeof(std::uint32_t);
  static constexpr unsigned kPlanes = 16;       ///< For each thread.
  static constexpr unsigned kOffsetUnit = 256;  ///< Bytes. An offset of all ones is of no slot.

  std::uint64_t cores;  ///< The pool's address, and past the ghost layer.
  std::int64_t to_z;
  std::int64_t to_y;
  std::int32_t to_x;
  std::uint32_t step[3];
  std::uint32_t size;        ///< Of a brick's core.
  std::uint32_t reciprocal;  ///< Of that, times 2^32 and rounded up.
  std::uint32_t edge;
  std::uint32_t count;
  std::uint32_t words[kWords];  ///< Entries fill it from the front, and their tables from the back.
};
// NOLINTEND(modernize-avoid-c-arrays)

static_assert(sizeof(GatherList) <= 4096 && sizeof(SlotList) <= 4096, "the limit on a kernel's arguments");

}  // namespace brickcache
