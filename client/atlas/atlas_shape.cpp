#include "client/atlas/atlas_shape.h"

#include <cmath>

#include "proto/byte_size.h"

namespace brickcache {
namespace {

// One of zeros, the coarsest brick, and those that meet at a corner.
constexpr std::uint64_t kFewestCells = 12;

}  // namespace

std::size_t cells_in(std::uint64_t bytes, std::uint64_t cell_bytes, const Volume& volume) {
  if (bytes < kFewestCells * cell_bytes)
    throw Error(ErrorCode::bad_request, "the atlas is too small: this volume's bricks need at least " +
                                            size_text(kFewestCells * cell_bytes));
  // With room to spare, so that nothing is dropped ahead of need.
  std::uint64_t useful = kFewestCells;
  for (std::size_t level = 0; level < volume.info().levels.size(); ++level)
    useful += static_cast<std::uint64_t>(volume.bricks(static_cast<std::uint16_t>(level)).count()) * 5 / 4;
  return std::min({bytes / cell_bytes, useful, kMaxHeldBricks + 1});
}

AtlasShape::AtlasShape(std::uint64_t bytes, const Volume& volume, BrickFormat brick,
                       std::int64_t longest_side)
    : edge_(brick.edge()) {
  const auto cells =
      static_cast<std::int64_t>(cells_in(bytes, brick.voxels() * width_of(volume.info().type), volume));
  const std::int64_t longest = std::min<std::int64_t>(longest_side / edge_, 1023);
  if (longest < 3)
    throw Error(ErrorCode::unsupported, "this GPU's textures are too small for the daemon's bricks");
  // The near-cube that wastes least.
  const std::int64_t side = std::min(static_cast<std::int64_t>(std::cbrt(cells)), longest);
  for (std::int64_t x = side; x <= std::min(side + 2, longest); ++x) {
    for (std::int64_t y = std::max<std::int64_t>(side - 1, 1); y <= x; ++y) {
      const VoxelCoord shape{std::min(cells / (x * y), longest), y, x};
      if (shape.product() > cells_.product()) cells_ = shape;
    }
  }
}

Shelf AtlasShape::shelf() const {
  return {static_cast<std::size_t>(cells_.product() - 1),
          [rows = static_cast<std::uint32_t>(cells_.y),
           columns = static_cast<std::uint32_t>(cells_.x)](std::uint32_t cell) {
            return cell / columns / rows << 20 | cell / columns % rows << 10 | cell % columns;
          }};
}

void AtlasShape::describe(shading::bc_Settings& settings) const {
  const auto texel = [&](int axis) { return 1 / static_cast<float>(texels()[axis]); };
  settings.in_atlas = 1;
  settings.texel = {texel(2), texel(1), texel(0)};
}

}  // namespace brickcache
