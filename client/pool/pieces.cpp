#include "client/pool/pieces.h"

#include <cstring>

namespace brickcache {
namespace {

// The output may be unaligned, so even single voxels go by memcpy.
template <std::int64_t Width>
void copy_rows(const PatchPiece& piece, const PieceLayout& layout, const std::byte* first, VoxelCoord within,
               std::byte* out) {
  const std::int64_t length = piece.count.x;
  for (std::int64_t z = 0; z < piece.count.z; ++z) {
    for (std::int64_t y = 0; y < piece.count.y; ++y) {
      std::byte* to = out + (piece.to + z * layout.stride.z + y * layout.stride.y) * Width;
      if (first == nullptr) {
        std::memset(layout.stride.x > 0 ? to : to - (length - 1) * Width, 0, length * Width);
        continue;
      }
      const std::byte* from = first + (z * layout.step.z * within.y + y * layout.step.y) * within.x * Width;
      if (layout.step.x == 1 && layout.stride.x == 1) {
        std::memcpy(to, from, length * Width);
        continue;
      }
      for (std::int64_t x = 0; x < length; ++x)
        std::memcpy(to + x * layout.stride.x * Width, from + x * layout.step.x * Width, Width);
    }
  }
}

}  // namespace

void copy_piece(const PatchPiece& piece, const PieceLayout& layout, const std::byte* first, VoxelCoord within,
                std::byte* out) {
  const std::size_t width = layout.width;
  (width == 1   ? copy_rows<1>
   : width == 2 ? copy_rows<2>
   : width == 4 ? copy_rows<4>
                : copy_rows<8>)(piece, layout, first, within, out);
}

}  // namespace brickcache
