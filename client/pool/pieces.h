// A piece is what one brick gives to one patch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "proto/geometry.h"

namespace brickcache {

struct PatchPiece {
  VoxelCoord from;  ///< Its lowest voxel within the slot, whose ghost layer counts.
  VoxelCoord count;
  std::int64_t to = 0;  ///< Where that voxel goes in the output, in voxels.
  std::uint64_t slot_offset = 0;
};

/// What all pieces of a read have in common. A slot is always read upwards; a negative step writes downwards.
struct PieceLayout {
  VoxelCoord step;    ///< In the slot.
  VoxelCoord stride;  ///< In the output, in voxels.
  std::size_t width = 1;
  std::int64_t edge = 0;  ///< Of a slot.

  /// The part of its slot that a piece reaches over.
  VoxelCoord span_of(const PatchPiece& piece) const {
    return (piece.count - VoxelCoord::all(1)) * step + VoxelCoord::all(1);
  }
};

/// `first` is the piece's lowest voxel, in a dense array of the shape `within`. Null stands for zeros.
void copy_piece(const PatchPiece& piece, const PieceLayout& layout, const std::byte* first, VoxelCoord within,
                std::byte* out);

}  // namespace brickcache
