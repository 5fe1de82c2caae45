#include "cache/source/chunked.h"

#include <cstring>

namespace brickcache {

StoredIndex strides_of(const StoredIndex& shape, std::size_t width) {
  StoredIndex strides(shape.size());
  for (std::size_t i = shape.size(), stride = width; i-- > 0; stride *= shape[i]) strides[i] = stride;
  return strides;
}

std::uint64_t bytes_in(const StoredIndex& shape, std::size_t width) {
  auto bytes = static_cast<std::int64_t>(width);
  for (const std::uint64_t length : shape) {
    if (length == 0 || __builtin_mul_overflow(bytes, length, &bytes))
      throw Error(ErrorCode::unreadable, "a shape of " + stored_shape_text(shape) + " is impossible");
  }
  return static_cast<std::uint64_t>(bytes);
}

void gather_voxels(const std::byte* first, VoxelCoord strides, const VoxelView& tile,
                   const VoxelBox& region) {
  VoxelBox runs = region;
  std::size_t run_bytes = tile.width;
  if (static_cast<std::size_t>(strides.x) == tile.width) {
    run_bytes *= static_cast<std::size_t>(runs.shape().x);
    runs.hi.x = runs.lo.x + 1;
  }
  runs.for_each([&](VoxelCoord voxel) {
    const VoxelCoord in = (voxel - region.lo) * strides;
    std::memcpy(tile.at(voxel), first + in.z + in.y + in.x, run_bytes);
  });
}

void copy_from_chunk(const std::byte* decoded, const StoredIndex& chunk_shape, const StoredIndex& strides,
                     const Axes& axes, const VoxelBox& chunk, const VoxelView& tile) {
  const VoxelBox region = chunk & tile.box;
  const StoredIndex first = axes.position(region.lo);
  for (std::size_t i = 0; i < first.size(); ++i) decoded += first[i] % chunk_shape[i] * strides[i];
  gather_voxels(decoded, axes.spatial(strides, 0), tile, region);
}

std::vector<Damage> read_chunks(VoxelCoord chunk_shape, const VoxelBox& tile,
                                const std::function<void(const VoxelBox&)>& read) {
  // Past this, the rest of the tile fails with them, which bounds the report.
  constexpr std::size_t kMaxDamagedChunks = 64;
  const Grid<struct ChunkUnit> grid{chunk_shape};
  std::vector<Damage> damage;
  grid.cells_touching(tile).for_each([&](auto at) {
    try {
      if (damage.size() < kMaxDamagedChunks) read(grid.cell(at));
    } catch (const Error& error) {
      damage.push_back({grid.cell(at) & tile, std::make_shared<Error>(error)});
    }
  });
  if (damage.size() == kMaxDamagedChunks) damage = {{tile, damage.front().error}};
  return damage;
}

}  // namespace brickcache
