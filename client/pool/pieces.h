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

/// A piece that is read straight from the slots of these bricks.
struct SlottedPiece {
  static constexpr std::int64_t kMaxBricks = 512;
  static constexpr std::int64_t kMaxLength = 8192;

  Piece piece;
  BrickBox bricks;
};

/// Calls `visit(cell, part)` for each cell that the piece has voxels in, along one axis.
template <class Visit>
void cut_along(int axis, const Piece& piece, const PieceLayout& layout, std::int64_t cell_length,
               Visit visit) {
  const std::int64_t step = layout.step[axis];
  for (std::int64_t done = 0; done < piece.count[axis];) {
    const std::int64_t voxel = piece.from[axis] + done * step;
    const std::int64_t cell = voxel / cell_length;
    const std::int64_t room = (cell + 1) * cell_length - voxel;
    const std::int64_t count = std::min(piece.count[axis] - done, step == 0   ? cell_length
                                                                  : step == 1 ? room
                                                                              : ceil_div(room, step));
    visit(cell, layout.part_of(piece, axis, done, count));
    done += count;
  }
}

/// The same along all three, x fastest.
template <class Unit, class Visit>
void cut_along_grid(const Piece& box, const PieceLayout& layout, VoxelCoord cell_shape, Visit visit) {
  cut_along(0, box, layout, cell_shape.z, [&](std::int64_t z, const Piece& slab) {
    cut_along(1, slab, layout, cell_shape.y, [&](std::int64_t y, const Piece& row) {
      cut_along(2, row, layout, cell_shape.x,
                [&](std::int64_t x, const Piece& piece) { visit(Coord<Unit>{z, y, x}, piece); });
    });
  });
}

/// For an array in host memory.
void copy_piece(const FoundPiece& found, const PieceLayout& layout, std::byte* out);

}  // namespace brickcache
