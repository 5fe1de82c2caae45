// Cuts patches into pieces, and those into rounds of one batch each. It knows no daemon.
#pragma once

#include <functional>
#include <vector>

#include "client/brickcache.h"
#include "client/pool/pieces.h"

namespace brickcache {

struct PatchRound {
  static constexpr std::uint32_t kNone = UINT32_MAX;

  struct Link {
    PatchPiece piece;
    std::uint32_t next = kNone;  ///< Another piece of the same brick.
  };

  std::vector<BrickRequest> bricks;         ///< Each once.
  std::vector<std::uint32_t> first_pieces;  ///< For each brick.
  std::vector<Link> pieces;
  std::vector<PatchPiece> padding;  ///< Of bricks beyond the volume.
  bool bulk = false;
};

PieceLayout layout_of(const Patches& patches, BrickFormat brick, std::size_t width);

/// Every voxel of the output is in exactly one piece. A large patch goes in the order that suits the file.
void plan_patches(const Patches& patches, const LevelInfo& level, BrickFormat brick,
                  const std::function<void(const PatchRound&)>& carry_out);

}  // namespace brickcache
