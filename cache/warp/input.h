// The bytes and bits of a stream.
#pragma once

#include "cache/warp/warp.h"

namespace brickcache::warp {

/// So many bytes may be read after the end of a stream, though none of them is used.
inline constexpr std::uint32_t kOverreadBytes = 32;

/// Positions in bits must fit 32 bits.
inline constexpr std::uint32_t kMaxBytes = 128 << 20;

BRICKCACHE_WARP std::uint32_t low_bits(std::uint32_t bits, unsigned count) {
  return bits & ~(~0U << count);
}

/// 32 bits of the two words, from `shift` % 32 on.
BRICKCACHE_WARP std::uint32_t bits_from(std::uint32_t low, std::uint32_t high, unsigned shift) {
  return static_cast<std::uint32_t>((std::uint64_t{high} << 32 | low) >> shift % 32);
}

using Word [[gnu::may_alias]] = std::uint32_t;

/// It keeps no bits in hand: on a GPU, a load from the cache costs less than a branch to refill them.
struct Input {
  const std::uint8_t* base = nullptr;  ///< Aligned to four bytes. All positions count from here.
  std::uint32_t at = 0;
  std::uint32_t end = 0;

  BRICKCACHE_WARP std::uint32_t word(std::uint32_t index) const {
    return reinterpret_cast<const Word*>(base)[index];
  }

  /// 32 of them, lowest first.
  BRICKCACHE_WARP std::uint32_t bits(std::uint32_t bit) const {
    return bits_from(word(bit / 32), word(bit / 32 + 1), bit);
  }

  BRICKCACHE_WARP bool has(std::uint32_t bytes) const { return at <= end && bytes <= end - at; }

  /// Up to four, little-endian. It may pass the end by a few bytes before `has` is asked.
  BRICKCACHE_WARP std::uint32_t take(unsigned bytes) {
    const std::uint32_t value = bits(8 * at);
    at += bytes;
    return bytes == 4 ? value : low_bits(value, 8 * bytes);
  }
};

}  // namespace brickcache::warp
