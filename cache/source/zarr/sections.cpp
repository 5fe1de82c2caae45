#include "cache/source/zarr/sections.h"

#include <fmt/format.h>

#include "cache/codec/shuffle.h"
#include "cache/source/chunked.h"
#include "proto/byte_size.h"

namespace brickcache {

std::optional<VoxelCoord> section_of(const ZarrFormat& format, const Axes& axes) {
  constexpr std::int64_t kMaxSections = 4096;
  constexpr std::uint64_t kMinSectionBytes = 512 * kKiB;  // Less would cost more in opening its file.
  if (format.codecs.size() > 1 || (!format.codecs.empty() && format.codecs[0].kind != Codec::Kind::blosc))
    return std::nullopt;
  const VoxelCoord chunk = axes.spatial(format.chunk, 1);
  const VoxelCoord strides = axes.spatial(format.strides, 0);
  auto run_bytes = static_cast<std::int64_t>(format.stored.width());
  int slowest = kAxes - 1;
  for (int axis = kAxes - 1; axis >= 0; run_bytes *= chunk[axis--]) {
    if (chunk[axis] > 1 && strides[axis] != run_bytes) return std::nullopt;
    if (chunk[axis] > 1) slowest = axis;
  }
  for (std::int64_t count = std::min(chunk[slowest], kMaxSections); count > 0; --count) {
    const auto bytes = static_cast<std::uint64_t>(run_bytes / count);
    // A block that lies in two sections is decoded for each.
    const bool pays = bytes >= kMinSectionBytes &&
                      (bytes % format.blosc_block_bytes == 0 || bytes / 8 >= format.blosc_block_bytes);
    if (chunk[slowest] % count != 0 || !pays) continue;
    VoxelCoord section = chunk;
    section[slowest] /= count;
    return bytes < bytes_in(format.chunk, format.stored.width()) ? std::optional(section) : std::nullopt;
  }
  return std::nullopt;
}

void read_section(const ZarrFormat& format, const Axes& axes, const StoredBytes& chunk,
                  const VoxelBox& section, const VoxelView& tile) {
  const std::uint64_t offset = offset_in_chunk(format.chunk, format.strides, axes, section.lo);
  const std::uint64_t chunk_bytes = bytes_in(format.chunk, tile.width);
  const std::size_t bytes = static_cast<std::size_t>(section.count()) * tile.width;
  Buffer own;
  if (format.codecs.empty()) {
    if (chunk.size != chunk_bytes)
      throw Error(ErrorCode::unreadable, fmt::format("it holds {} bytes, not {}", chunk.size, chunk_bytes));
    own = chunk.read(offset, bytes);
  } else {
    own.resize(section == tile.box ? 0 : bytes);
    decode_blosc_range(chunk, chunk_bytes, offset, {own.empty() ? tile.data : own.data(), bytes});
  }
  if (format.stored.big_endian) swap_byte_order({own.empty() ? tile.data : own.data(), bytes}, tile.width);
  if (!own.empty()) copy_voxels({own.data(), section, tile.width}, tile, section & tile.box);
}

}  // namespace brickcache
