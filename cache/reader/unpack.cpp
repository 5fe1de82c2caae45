#include "cache/reader/unpack.h"

#include "cache/codec/decompress.h"
#include "cache/codec/shuffle.h"
#include "cache/source/chunked.h"
#include "cache/warp/tile_order.h"
#include "proto/error.h"

namespace brickcache {
namespace {

/// `in` and `out` are the chunk's bytes, as far as the tile needs them.
void unshuffle_chunk(const ChunkRecord& chunk, ConstBytes in, Bytes out, std::size_t width) {
  for (std::size_t first = 0; first < chunk.shuffled; first += chunk.block) {
    const std::size_t bytes = std::min<std::size_t>(chunk.block, chunk.shuffled - first) * width;
    (chunk.shuffle == Shuffle::bits ? unshuffle_bits : unshuffle)(in.subspan(first * width, bytes),
                                                                  out.subspan(first * width, bytes), width);
  }
  copy_bytes(in.subspan(chunk.shuffled * width), out.data() + chunk.shuffled * width);
  if (chunk.big_endian != 0) swap_byte_order(out, width);
}

void place_chunk(const ChunkRecord& chunk, ConstBytes decoded, const VoxelView& tile) {
  const auto coord = [](const std::array<std::uint32_t, 3>& zyx) {
    return VoxelCoord{zyx[0], zyx[1], zyx[2]};
  };
  const VoxelCoord corner = tile.box.lo + coord(chunk.corner);
  const VoxelCoord shape = coord(chunk.shape);
  const VoxelCoord strides = coord(chunk.strides);
  const ConstBytes in = decoded.subspan(chunk.start, chunk.reach() * tile.width);
  bool dense = shape == tile.box.shape() && in.size() == tile.bytes();
  for (int i = 0; i < kAxes; ++i)
    dense = dense && (shape[i] == 1 || strides[i] == VoxelCoord{shape.y * shape.x, shape.x, 1}[i]);
  Buffer plain(dense ? 0 : in.size());
  unshuffle_chunk(chunk, in, dense ? Bytes(tile.data, in.size()) : plain, tile.width);
  if (!dense)
    gather_voxels(&plain[chunk.first * tile.width],
                  strides * VoxelCoord::all(static_cast<std::int64_t>(tile.width)), tile,
                  {corner, corner + shape});
}

}  // namespace

bool unpack_tile(const std::byte* packed, const PackedSize& size, const VoxelView& tile) try {
  if (size.plain()) {
    size.zero() ? zero_voxels(tile, tile.box) : copy_voxels({packed, tile.box, tile.width}, tile, tile.box);
    return true;
  }
  const warp::TileOrder order{.packed = reinterpret_cast<const std::uint8_t*>(packed),
                              .size = size,
                              .shape = warp::TileOrder::shape_of(tile.box.shape())};
  if (!order.has_sound_head()) return false;
  Buffer decoded(size.decoded_bytes);
  for (const StreamRecord& stream : std::span(order.streams(), size.streams)) {
    if (!order.is_sound(stream)) return false;
    decode_stream({stream.kind, {packed + stream.from, stream.stored_bytes}, stream.bytes},
                  decoded.data() + stream.to);
  }
  for (const ChunkRecord& chunk : std::span(order.chunks(), order.head().chunks)) {
    if (!order.is_sound(chunk, tile.width)) return false;
    place_chunk(chunk, decoded, tile);
  }
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace brickcache
