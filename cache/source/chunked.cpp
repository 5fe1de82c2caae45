#include "cache/source/chunked.h"

#include <array>
#include <bit>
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

namespace {

/// A few columns at a time, so that the cache lines of a transposed chunk serve the rows that follow.
template <std::size_t kWidth>
void gather_columns(const std::byte* first, VoxelCoord strides, const VoxelView& tile,
                    const VoxelBox& region) {
  constexpr std::int64_t kColumns = 8;
  const VoxelCoord shape = region.shape();
  const VoxelCoord to_strides =
      VoxelCoord{tile.box.shape().y * tile.box.shape().x, tile.box.shape().x, 1} * VoxelCoord::all(kWidth);
  const int inner = strides.z < strides.y && shape.z > 1 ? 0 : 1;
  const int outer = 1 - inner;
  const std::int64_t band = strides.x > strides[inner] ? kColumns : shape.x;
  std::byte* const out = tile.at(region.lo);
  for (std::int64_t i = 0; i < shape[outer]; ++i) {
    for (std::int64_t left = 0; left < shape.x; left += band) {
      const std::int64_t right = std::min(left + band, shape.x);
      for (std::int64_t j = 0; j < shape[inner]; ++j) {
        const std::byte* from = first + i * strides[outer] + j * strides[inner];
        std::byte* to = out + i * to_strides[outer] + j * to_strides[inner];
        for (std::int64_t x = left; x < right; ++x)
          std::memcpy(to + x * kWidth, from + x * strides.x, kWidth);
      }
    }
  }
}

}  // namespace

void gather_voxels(const std::byte* first, VoxelCoord strides, const VoxelView& tile,
                   const VoxelBox& region) {
  if (static_cast<std::size_t>(strides.x) != tile.width) {
    constexpr std::array kByWidth{gather_columns<1>, gather_columns<2>, gather_columns<4>, gather_columns<8>};
    return kByWidth.at(std::countr_zero(tile.width))(first, strides, tile, region);
  }
  VoxelBox rows = region;
  rows.hi.x = rows.lo.x + 1;
  rows.for_each([&](VoxelCoord voxel) {
    const VoxelCoord in = (voxel - region.lo) * strides;
    std::memcpy(tile.at(voxel), first + in.z + in.y, static_cast<std::size_t>(region.shape().x) * tile.width);
  });
}

std::uint64_t offset_in_chunk(const StoredIndex& chunk_shape, const StoredIndex& strides, const Axes& axes,
                              VoxelCoord voxel) {
  const StoredIndex place = axes.position(voxel);
  std::uint64_t offset = 0;
  for (std::size_t i = 0; i < place.size(); ++i) offset += place[i] % chunk_shape[i] * strides[i];
  return offset;
}

void copy_from_chunk(const std::byte* decoded, const StoredIndex& chunk_shape, const StoredIndex& strides,
                     const Axes& axes, const VoxelBox& chunk, const VoxelView& tile) {
  const VoxelBox region = chunk & tile.box;
  gather_voxels(decoded + offset_in_chunk(chunk_shape, strides, axes, region.lo), axes.spatial(strides, 0),
                tile, region);
}

void paste_pixels(VoxelCoord extent, std::size_t samples, std::size_t sample,
                  const std::function<void(Bytes)>& decode, const VoxelBox& chunk, const VoxelView& tile) {
  const VoxelBox pixels{chunk.lo, chunk.lo + extent};
  const VoxelBox region = pixels & tile.box;
  // Whole planes of the tile need no copy.
  if (samples == 1 && region == pixels && extent.y == tile.box.shape().y && extent.x == tile.box.shape().x)
    return decode({tile.at(pixels.lo), static_cast<std::size_t>(pixels.count()) * tile.width});
  const auto step = static_cast<std::int64_t>(samples * tile.width);
  Buffer decoded(static_cast<std::size_t>(pixels.count() * step));
  decode(decoded);
  gather_voxels(&decoded[pixels.index_of(region.lo) * step + sample * tile.width],
                {extent.y * extent.x * step, extent.x * step, step}, tile, region);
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
