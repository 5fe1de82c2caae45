// Turns patches, which may reach beyond their level, into boxes that lie inside it. It knows no daemon.
#pragma once

#include <functional>
#include <vector>

#include "client/brickcache.h"
#include "client/pool/pieces.h"

namespace brickcache {

/// The parts of a read that run the same way: a mirrored one runs backwards, and a repeated one has a step of
/// 0.
struct Pass {
  PieceLayout layout;
  VoxelCoord reach{};  ///< Of the voxels that are worth reading together. Planes and rows that a step passes
                       ///< over are not.
  std::vector<Piece> inside{};
  std::vector<FoundPiece> constant{};  ///< Their array is in host memory.
};

/// Each voxel of the patches is in exactly one piece of one pass.
void for_each_pass(const Patches& patches, std::size_t width, VoxelCoord level_shape,
                   const std::function<void(const Pass&)>& carry_out);

}  // namespace brickcache
