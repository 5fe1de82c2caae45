// An LZ4 block. Like the other decoders here, it takes no stream that the CPU's library refuses.
#pragma once

#include "cache/warp/output.h"

namespace brickcache::warp {

BRICKCACHE_WARP bool extend_lz4_length(Input& in, std::uint32_t& length) {
  for (unsigned more = 255; more == 255; length += more) {
    if (in.at >= in.end || length > kMaxBytes) return false;
    more = in.base[in.at++];
  }
  return true;
}

BRICKCACHE_WARP bool decode_lz4(Input in, Output& out) {
  // A block ends in five literals, and its last match starts twelve bytes before the end.
  constexpr std::uint32_t kLastLiterals = 5;
  constexpr std::uint32_t kLastMatch = 12;
  while (in.at < in.end) {
    const unsigned token = in.base[in.at++];
    std::uint32_t literals = token >> 4;
    if (literals == 15 && !extend_lz4_length(in, literals)) return false;
    const std::uint32_t first = in.at;
    in.at += literals;
    if (in.at + 3 + kLastLiterals > in.end || literals + kLastMatch > out.room()) {
      out.flush(in.base);
      return in.at == in.end && (literals >= kLastLiterals || literals == out.size()) &&
             out.copy(in.base + first, literals);
    }
    const std::uint32_t distance = in.base[in.at] | in.base[in.at + 1] << 8;
    in.at += 2;
    std::uint32_t length = token & 15;
    if (length == 15 && !extend_lz4_length(in, length)) return false;
    if (!out.match(in.base, first, literals, length + 4, distance)) return false;
  }
  return false;
}

}  // namespace brickcache::warp
