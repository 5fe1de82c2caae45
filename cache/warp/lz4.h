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

/// Each thread reads the sequence that would start at its byte, and then the true ones are picked from the
/// first on. It stops at one that is very long or near the end. False if the stream is damaged.
BRICKCACHE_WARP bool decode_short_lz4_sequences(Input& in, Output& out) {
  // With so many bytes behind a sequence, a sound block has at least `kRoomLeft` more to give.
  constexpr std::uint32_t kBytesLeft = 10;
  constexpr std::uint32_t kRoomLeft = 8;
  while (in.has(kThreads + kBytesLeft)) {
    PerThread<Sequence> sequences{};
    PerThread<std::uint32_t> ends{};
    const std::uint32_t short_ones = vote([&](unsigned i) {
      prefetch(in.base + std::min(in.at + 8 * i, in.end));
      const std::uint32_t head = in.bits(8 * (in.at + i));
      const bool many_literals = (head & 0xf0) == 0xf0;
      const bool long_match = (head & 15) == 15;
      const std::uint32_t more_literals = many_literals ? head >> 8 & 255 : 0;
      const std::uint32_t first = in.at + i + (many_literals ? 2 : 1);
      const std::uint32_t literals = (head >> 4 & 15) + more_literals;
      const std::uint32_t end = first + literals + (long_match ? 3 : 2);
      if (end + kBytesLeft > in.end) return false;
      const std::uint32_t tail = in.bits(8 * (first + literals));
      const std::uint32_t more_length = long_match ? tail >> 16 & 255 : 0;
      sequences[i] = {first, literals, (head & 15) + more_length + 4, tail & 0xffff};
      ends[i] = end - in.at;
      return more_literals < 255 && more_length < 255;
    });
    std::uint32_t chosen = 0;
    std::uint32_t at = 0;
    for (; at < kThreads && (short_ones >> at & 1) != 0; at = of_thread(ends, at)) chosen |= 1U << at;
    if (chosen == 0) break;
    each([&](unsigned i) {
      if ((chosen >> i & 1) == 0) sequences[i] = {};
    });
    if (!out.append(in.base, sequences) || out.room() < kRoomLeft) return false;
    in.at += at;
    if (at < kThreads) break;
  }
  return true;
}

BRICKCACHE_WARP bool decode_lz4(Input in, Output& out) {
  // A block ends in five literals, and its last match starts twelve bytes before the end.
  constexpr std::uint32_t kLastLiterals = 5;
  constexpr std::uint32_t kLastMatch = 12;
  while (in.at < in.end) {
    if (!decode_short_lz4_sequences(in, out)) return false;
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
