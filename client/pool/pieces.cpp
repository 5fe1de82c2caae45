#include "client/pool/pieces.h"

#include <cstring>

namespace brickcache {
namespace {

// The rows of a piece are short and far apart, which the processor's own prefetcher does not follow.
constexpr std::int64_t kRowsAhead = 12;
constexpr std::int64_t kShortRowBytes = 512;

/// In bytes.
struct Walk {
  const std::byte* from;
  VoxelCoord from_step;
  std::byte* to;
  VoxelCoord to_step;
  VoxelCoord count;
};

template <class CopyRow>
void each_row(const Walk& walk, CopyRow copy_row) {
  for (std::int64_t z = 0; z < walk.count.z; ++z) {
    const std::byte* from = walk.from + z * walk.from_step.z;
    std::byte* to = walk.to + z * walk.to_step.z;
    for (std::int64_t y = 0; y < walk.count.y; ++y)
      copy_row(to + y * walk.to_step.y, from + y * walk.from_step.y, z, y);
  }
}

template <std::int64_t kUnit>
void copy_short_rows(const Walk& walk, std::int64_t bytes) {
  const std::int64_t ahead = std::min(kRowsAhead, walk.count.y);
  each_row(walk, [&](std::byte* to, const std::byte* from, std::int64_t z, std::int64_t y) {
    if (const bool wraps = y + ahead >= walk.count.y; !wraps || z + 1 < walk.count.z) {
      const std::int64_t rows = wraps ? ahead - walk.count.y : ahead;
      const std::byte* later_from = from + (wraps ? walk.from_step.z : 0) + rows * walk.from_step.y;
      const std::byte* later_to = to + (wraps ? walk.to_step.z : 0) + rows * walk.to_step.y;
      for (std::int64_t at = 0; at < bytes + kLineBytes - 1; at += kLineBytes) {
        __builtin_prefetch(later_from + std::min(at, bytes - 1));
        __builtin_prefetch(later_to + std::min(at, bytes - 1), 1);
      }
    }
    for (std::int64_t at = 0; at + kUnit < bytes; at += kUnit) std::memcpy(to + at, from + at, kUnit);
    std::memcpy(to + bytes - kUnit, from + bytes - kUnit, kUnit);
  });
}

// The output may be unaligned, so even single voxels go by memcpy.
template <std::size_t kWidth>
void copy_voxel_by_voxel(const Walk& walk) {
  each_row(walk, [count = walk.count.x, from_step = walk.from_step.x, to_step = walk.to_step.x](
                     std::byte* to, const std::byte* from, std::int64_t /*z*/, std::int64_t /*y*/) {
    for (std::int64_t x = 0; x < count; ++x) std::memcpy(to + x * to_step, from + x * from_step, kWidth);
  });
}

/// Makes rows as long as can be: an axis of one voxel is dropped, and rows that follow each other are joined.
void lengthen_rows(Walk& walk) {
  for (int turn = 1; turn < kAxes; ++turn) {
    const bool joins = walk.from_step.y == walk.count.x * walk.from_step.x &&
                       walk.to_step.y == walk.count.x * walk.to_step.x;
    if (walk.count.x == 1) {
      walk.from_step.x = walk.from_step.y;
      walk.to_step.x = walk.to_step.y;
    } else if (walk.count.y > 1 && !joins) {
      return;
    }
    walk.count = {1, walk.count.z, walk.count.y * walk.count.x};
    walk.from_step.y = walk.from_step.z;
    walk.to_step.y = walk.to_step.z;
  }
}

}  // namespace

void copy_piece(const FoundPiece& found, const PieceLayout& layout, std::byte* out) {
  static constexpr std::uint64_t kZeroVoxel = 0;
  const auto width = static_cast<std::int64_t>(layout.width);
  const Piece& piece = found.piece;
  Walk walk{reinterpret_cast<const std::byte*>(&kZeroVoxel),
            {},
            out + piece.to * width,
            layout.stride * VoxelCoord::all(width),
            piece.count};
  if (found.array != nullptr) {
    const VoxelCoord shape = found.box.shape();
    walk.from = found.array + found.box.index_of(piece.from) * layout.width;
    // A step that is never taken may be too long to count in bytes.
    walk.from_step = VoxelCoord::per_axis([&](int i) { return piece.count[i] > 1 ? layout.step[i] : 1; }) *
                     VoxelCoord{shape.y * shape.x * width, shape.x * width, width};
  }
  lengthen_rows(walk);
  const std::int64_t bytes = walk.count.x * width;
  if (walk.to_step.x == width && found.array == nullptr) {
    each_row(walk,
             [&](std::byte* to, auto... /*rest*/) { std::memset(to, 0, static_cast<std::size_t>(bytes)); });
  } else if (walk.to_step.x != width || walk.from_step.x != width || bytes < 8) {
    (width == 1   ? copy_voxel_by_voxel<1>
     : width == 2 ? copy_voxel_by_voxel<2>
     : width == 4 ? copy_voxel_by_voxel<4>
                  : copy_voxel_by_voxel<8>)(walk);
  } else if (bytes <= kShortRowBytes) {
    (bytes < 32 ? copy_short_rows<8> : copy_short_rows<32>)(walk, bytes);
  } else {
    each_row(walk, [&](std::byte* to, const std::byte* from, auto... /*place*/) {
      std::memcpy(to, from, static_cast<std::size_t>(bytes));
    });
  }
}

}  // namespace brickcache
