// Decodes the streams of a packed tile. Its records come from a reader, which a bad file may have misled, so
// they are checked like the streams.
#pragma once

#include "cache/warp/deflate.h"
#include "cache/warp/lz4.h"
#include "cache/warp/tile_order.h"
#include "cache/warp/zstd.h"

namespace brickcache::warp {

// Each family has a kernel of its own, since their tables limit how many run at once.
struct Lz4Family {
  static constexpr std::uint32_t kKinds = bit_of(StreamKind::copy) | bit_of(StreamKind::lz4);

  BRICKCACHE_WARP static bool decode(StreamKind kind, const Input& in, Output& out,
                                     std::uint8_t* /*scratch*/) {
    return kind == StreamKind::lz4 ? decode_lz4(in, out) : out.copy(in.base + in.at, in.end - in.at);
  }
};

struct DeflateFamily {
  static constexpr std::uint32_t kKinds = bit_of(StreamKind::zlib) | bit_of(StreamKind::gzip);
  DeflateTables tables;

  BRICKCACHE_WARP bool decode(StreamKind kind, const Input& in, Output& out, std::uint8_t* /*scratch*/) {
    return decode_deflate(in, kind == StreamKind::gzip, out, tables);
  }
};

struct ZstdFamily {
  static constexpr std::uint32_t kKinds = bit_of(StreamKind::zstd);
  ZstdTables tables;

  BRICKCACHE_WARP bool decode(StreamKind /*kind*/, const Input& in, Output& out, std::uint8_t* scratch) {
    return ZstdDecoder(out, scratch, tables).run(in);
  }
};

/// False if it is damaged. It passes over a stream of another family.
template <class Family>
BRICKCACHE_WARP bool decode_stream(const TileOrder& tile, std::uint32_t index, Family& family,
                                   Matches& matches) {
  if (!tile.has_sound_head()) return false;
  const StreamRecord stream = tile.streams()[index];
  if (!tile.is_sound(stream)) return false;
  if ((bit_of(stream.kind) & Family::kKinds) == 0) return true;
  Output out(tile.decoded, stream.to, stream.bytes, matches);
  return family.decode(stream.kind, {tile.packed, stream.from, stream.from + stream.stored_bytes}, out,
                       tile.scratch + stream.to) &&
         out.room() == 0;
}

}  // namespace brickcache::warp
