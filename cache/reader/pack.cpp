#include "cache/reader/pack.h"

#include "proto/error.h"

namespace brickcache {
namespace {

std::optional<PackedSize> pack_as_stored(Array& array, const VoxelBox& tile, Bytes room) try {
  TilePacker packer(room, tile, array.stored.width());
  return array.hand_over(tile, packer) ? std::optional(packer.finish()) : std::nullopt;
} catch (const Error& error) {
  // The other chunks are most likely of the same kind, or have as many channels, and need not be fetched
  // twice.
  const bool too_large = error.code() == ErrorCode::over_limit && array.level.chunk_bytes > room.size();
  if (error.code() == ErrorCode::unsupported || too_large) array.stream_bytes = 0;
  if (error.code() == ErrorCode::changed) throw;
  return std::nullopt;
}

std::optional<PackedSize> pack_tile(Array& array, const VoxelBox& box, PackAs form, Bytes room) {
  if (const auto size =
          form != PackAs::plain && array.stream_bytes > 0 ? pack_as_stored(array, box, room) : std::nullopt)
    return size;
  VoxelView tile{room.data(), box, array.stored.width()};
  Buffer own(form == PackAs::smallest ? tile.bytes() : 0);
  if (!own.empty()) tile.data = own.data();
  if (!array.read(tile).empty()) return std::nullopt;
  if (all_zero(tile.as_const(), box)) return PackedSize();
  return own.empty() ? PackedSize{static_cast<std::uint32_t>(tile.bytes())}
                     : TilePacker::pack(tile.as_const(), room);
}

}  // namespace

std::vector<StepResult> pack_tiles(Array& array, std::span<const VoxelBox> tiles, PackAs form, Bytes room) {
  const std::size_t share = room.size() / tiles.size();
  std::vector<StepResult> results;
  for (const VoxelBox& tile : tiles) {
    const std::optional<PackedSize> size = pack_tile(array, tile, form, room.first(share));
    results.emplace_back().packed = size;
    if (size) room = room.subspan(PackedPlace{0, *size}.extent_bytes());
  }
  return results;
}

}  // namespace brickcache
