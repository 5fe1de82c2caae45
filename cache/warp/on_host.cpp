#include "cache/warp/on_host.h"

#include <memory>

#include "cache/warp/streams.h"
#include "cache/warp/unshuffle.h"

namespace brickcache::warp {
namespace {

template <class Family>
bool decode_family(const TileOrder& tile) {
  const auto family = std::make_unique<Family>();
  Matches matches{};
  for (std::uint32_t i = 0; i < tile.size.streams && (tile.size.kinds & Family::kKinds) != 0; ++i) {
    if (!decode_stream(tile, i, *family, matches)) return false;
  }
  return true;
}

}  // namespace

bool decode_on_host(const TileOrder& tile, std::size_t width) {
  constexpr std::array kByWidth{unshuffle_tile<std::uint8_t>, unshuffle_tile<std::uint16_t>,
                                unshuffle_tile<std::uint32_t>, unshuffle_tile<std::uint64_t>};
  return decode_family<Lz4Family>(tile) && decode_family<DeflateFamily>(tile) &&
         decode_family<ZstdFamily>(tile) && kByWidth.at(std::countr_zero(width))(tile, 0, 1);
}

}  // namespace brickcache::warp
