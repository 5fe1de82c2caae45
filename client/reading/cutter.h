// Cuts boxes into pieces along a grid of tiles or bricks, and gathers the pieces of each cell. It knows no
// daemon.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "client/pool/pieces.h"

namespace brickcache {

/// As many cells as one request may name.
struct Round {
  static constexpr std::uint32_t kNone = UINT32_MAX;

  struct Cell {
    VoxelBox box;     ///< Cut back to the level.
    VoxelBox needed;  ///< What its pieces reach over.
    std::uint32_t last_piece = kNone;
  };

  struct Link {
    Piece piece;
    std::uint32_t cell = 0;
    std::uint32_t earlier = kNone;  ///< Another piece of the same cell.
  };

  std::vector<Cell> cells;   ///< Each once, in the order in which they are first met.
  std::vector<Link> pieces;  ///< Patch by patch, x fastest.

  template <class Visit>
  void for_pieces_of(std::size_t cell, Visit visit) const {
    for (std::uint32_t at = cells[cell].last_piece; at != kNone; at = pieces[at].earlier)
      visit(pieces[at].piece);
  }
};

/// Every voxel of the `boxes`, which lie in the level, is in exactly one piece of one round.
void cut_into_rounds(std::span<const Piece> boxes, const PieceLayout& layout, VoxelCoord cell_shape,
                     VoxelCoord level_shape, const std::function<void(const Round&)>& carry_out);

/// Adds a piece, as part of the last ones if it goes on where they end.
void append_joined(std::vector<Piece>& boxes, const Piece& piece, const PieceLayout& layout);

}  // namespace brickcache
