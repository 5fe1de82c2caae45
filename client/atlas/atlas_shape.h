// How a 3D texture is cut into cells, each of which holds a brick with its ghost layer.
#pragma once

#include "client/paging/pages.h"

namespace brickcache {

/// True if a texture unit can blend its values.
constexpr bool is_filterable(VoxelType type) {
  return width_of(type) <= 2 || type == VoxelType::float32;
}

/// How many cells of this size fit `bytes`, but no more than the volume can use. Throws if that is too few to
/// draw with.
std::size_t cells_in(std::uint64_t bytes, std::uint64_t cell_bytes, const Volume& volume);

class AtlasShape {
 public:
  /// It takes no more than `bytes`, and no side has more than `longest_side` texels.
  AtlasShape(std::uint64_t bytes, const Volume& volume, BrickFormat brick, std::int64_t longest_side);

  VoxelCoord texels() const { return cells_ * VoxelCoord::all(edge_); }
  Shelf shelf() const;
  void describe(shading::bc_Settings& settings) const;

  /// The first texel of a page's place.
  VoxelCoord corner_of(std::uint32_t place) const {
    return VoxelCoord{place >> 20, place >> 10 & 1023, place & 1023} * VoxelCoord::all(edge_);
  }

 private:
  std::int64_t edge_;
  VoxelCoord cells_;
};

}  // namespace brickcache
