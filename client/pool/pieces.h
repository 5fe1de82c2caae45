// A piece is what one tile or brick gives to one patch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "proto/geometry.h"

namespace brickcache {

inline constexpr std::int64_t kLineBytes = 64;  ///< Of the processor's cache.

struct Piece {
  VoxelCoord from;  ///< Its lowest voxel in the level.
  VoxelCoord count;
  std::int64_t to = 0;  ///< Where that voxel goes in the output, in voxels.
};

/// What all pieces of a read have in common. A level is always read upwards; a negative step writes
/// downwards.
struct PieceLayout {
  VoxelCoord step;    ///< In the level. 0 repeats a voxel.
  VoxelCoord stride;  ///< In the output, in voxels.
  std::size_t width = 1;

  /// The voxels that a piece reaches over.
  VoxelBox reach_of(const Piece& piece) const {
    return {piece.from, piece.from + (piece.count - VoxelCoord::all(1)) * step + VoxelCoord::all(1)};
  }

  /// So many of its voxels along an axis, from the `first` on.
  Piece part_of(Piece piece, int axis, std::int64_t first, std::int64_t count) const {
    piece.from[axis] += first * step[axis];
    piece.to += first * stride[axis];
    piece.count[axis] = count;
    return piece;
  }
};

/// A piece, and the dense array that has its voxels.
struct FoundPiece {
  Piece piece;
  const std::byte* array = nullptr;  ///< Null stands for zeros.
  VoxelBox box{};                    ///< The voxels that the array has.
};

/// For an array in host memory.
void copy_piece(const FoundPiece& found, const PieceLayout& layout, std::byte* out);

}  // namespace brickcache
