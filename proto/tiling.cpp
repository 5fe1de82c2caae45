#include "proto/tiling.h"

#include <bit>

namespace brickcache {
namespace {

constexpr std::uint64_t kMinTileBytes = 64 * kKiB;  // Less would cost more in messages than in reading.
constexpr std::uint64_t kMinRunBytes = 4 * kKiB;    // Less would cost more in system calls than in copying.

}  // namespace

double claimed_bytes(VoxelCoord shape, std::size_t width) {
  return static_cast<double>(shape.z) * static_cast<double>(shape.y) * static_cast<double>(shape.x) *
         static_cast<double>(width);
}

std::optional<VoxelCoord> tile_for(const LevelInfo& level, std::size_t width) {
  const auto unit = level.decoded_at_once();
  if (!unit) return std::nullopt;
  const VoxelCoord level_shape = level.shape;
  auto tile = VoxelCoord::per_axis([&](int i) { return std::min((*unit)[i], level_shape[i]); });
  while (claimed_bytes(tile, width) < kMinTileBytes && tile != level_shape) {
    int shortest = -1;
    for (int i = kAxes - 1; i >= 0; --i) {
      if (tile[i] < level_shape[i] && (shortest < 0 || tile[i] < tile[shortest])) shortest = i;
    }
    tile[shortest] = std::min(2 * tile[shortest], level_shape[shortest]);
  }
  return tile;
}

VoxelCoord strip_for(VoxelCoord wanted, VoxelCoord level_shape, std::size_t width) {
  // Powers of two, so that reads of like shapes share their strips.
  auto strip = VoxelCoord::per_axis([&](int i) {
    const auto length = static_cast<std::uint64_t>(std::clamp<std::int64_t>(wanted[i], 1, level_shape[i]));
    return static_cast<std::int64_t>(i == kAxes - 1 ? std::bit_ceil(std::max(length, kMinRunBytes / width))
                                                    : std::bit_ceil((length + 1) / 2));
  });
  const auto clipped = [&] { return (VoxelBox{{}, strip} & VoxelBox{{}, level_shape}).hi; };
  while (2 * claimed_bytes({1, strip.y, clipped().x}, width) < kMinRunBytes && strip.y < level_shape.y)
    strip.y *= 2;
  for (int axis = 0; axis < kAxes; ++axis) {
    while (claimed_bytes(clipped(), width) > kMaxStripBytes && strip[axis] > 1) strip[axis] /= 2;
  }
  return clipped();
}

}  // namespace brickcache
