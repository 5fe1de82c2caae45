// The checksums of decoded streams.
#pragma once

#include <array>

#include "cache/warp/input.h"

namespace brickcache::warp {

BRICKCACHE_WARP std::uint32_t adler32(const Input& in) {
  constexpr std::uint32_t kPrime = 65521;
  const std::uint32_t size = in.end - in.at;
  // The second sum counts each byte once for itself and once for each that follows.
  std::uint32_t firsts = 0;
  const std::uint32_t seconds = sum([&](unsigned thread) {
    std::uint64_t first = 0;
    std::uint64_t second = 0;
    const auto add = [&](std::uint32_t at, std::uint32_t word) {
      const std::uint32_t halves = (word & 0x00ff00ff) + (word >> 8 & 0x00ff00ff);
      const std::uint32_t bytes = (halves & 0xffff) + (halves >> 16);
      first += bytes;
      second += std::uint64_t{size - at} * bytes - (2 * (halves >> 16) + (word >> 8 & 0xff) + (word >> 24));
    };
    std::uint32_t at = 4 * thread;
    for (; at + 4 <= size; at += 4 * kThreads) add(at, in.bits(8 * (in.at + at)));
    if (at < size) add(at, low_bits(in.bits(8 * (in.at + at)), 8 * (size - at)));
    firsts += static_cast<std::uint32_t>(first % kPrime);
    return static_cast<std::uint32_t>(second % kPrime);
  });
  return (seconds + size) % kPrime << 16 | (sum_of_threads(firsts) + 1) % kPrime;
}

struct CrcTables {
  std::array<std::uint32_t, 1024> by_byte;
  std::array<std::uint32_t, kThreads> by_thread;
};

BRICKCACHE_WARP std::uint32_t crc_after_zeros(std::uint32_t crc, unsigned bits) {
  for (; bits > 0; --bits) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0xedb88320 : 0);
  return crc;
}

/// A CRC is linear. So each thread folds its column of the 128-byte rows into one word, and those make a row
/// that has the same CRC.
BRICKCACHE_WARP std::uint32_t crc32(Input in, CrcTables& tables) {
  constexpr std::uint32_t kRowBytes = 4 * kThreads;
  const std::uint32_t rows = (in.end - in.at) / kRowBytes;
  std::uint32_t crc = ~0U;
  if (rows > 0) {
    each([&](unsigned bit) { tables.by_thread[bit] = crc_after_zeros(1U << bit, 8 * kRowBytes); });
    for_range(1024, [&](std::uint32_t i) {
      std::uint32_t moved = 0;
      for (unsigned bit = 0; bit < 8; ++bit) moved ^= (i >> bit & 1) * tables.by_thread[i / 256 * 8 + bit];
      tables.by_byte[i] = moved;
    });
    each([&](unsigned thread) {
      const auto word = [&](std::uint32_t row) {
        return in.bits(8 * (in.at + row * kRowBytes + 4 * thread));
      };
      std::uint32_t own = word(0) ^ (thread == 0 ? ~0U : 0);
      for (std::uint32_t row = 1; row < rows; ++row)
        own = word(row) ^ tables.by_byte[own & 255] ^ tables.by_byte[256 + (own >> 8 & 255)] ^
              tables.by_byte[512 + (own >> 16 & 255)] ^ tables.by_byte[768 + (own >> 24)];
      tables.by_thread[thread] = own;
    });
    crc = 0;
    for (const std::uint32_t word : tables.by_thread) crc = crc_after_zeros(crc ^ word, 32);
  }
  for (in.at += rows * kRowBytes; in.at < in.end; ++in.at) crc = crc_after_zeros(crc ^ in.base[in.at], 8);
  return ~crc;
}

/// With a seed of 0.
BRICKCACHE_WARP std::uint64_t xxh64(Input in, std::array<std::uint64_t, 4>& stripes) {
  constexpr std::uint64_t k1 = 0x9e3779b185ebca87;
  constexpr std::uint64_t k2 = 0xc2b2ae3d27d4eb4f;
  constexpr std::uint64_t k3 = 0x165667b19e3779f9;
  constexpr std::uint64_t k4 = 0x85ebca77c2b2ae63;
  constexpr std::uint64_t k5 = 0x27d4eb2f165667c5;
  const auto turned = [](std::uint64_t value, unsigned bits) { return value << bits | value >> (64 - bits); };
  const auto mixed = [&](std::uint64_t sum, std::uint64_t value) {
    return turned(sum + value * k2, 31) * k1;
  };
  const auto eight = [&](std::uint32_t at) {
    return std::uint64_t{in.bits(8 * at + 32)} << 32 | in.bits(8 * at);
  };
  const std::uint32_t size = in.end - in.at;
  std::uint64_t hash = k5;
  if (size >= 32) {
    for_range(4, [&](std::uint32_t i) {
      std::uint64_t own = i == 0 ? k1 + k2 : i == 1 ? k2 : i == 2 ? 0 : 0 - k1;
      for (std::uint32_t row = 0; row < size / 32; ++row) own = mixed(own, eight(in.at + 32 * row + 8 * i));
      stripes[i] = own;
    });
    hash = turned(stripes[0], 1) + turned(stripes[1], 7) + turned(stripes[2], 12) + turned(stripes[3], 18);
    for (const std::uint64_t stripe : stripes) hash = (hash ^ mixed(0, stripe)) * k1 + k4;
    in.at += size / 32 * 32;
  }
  hash += size;
  for (; in.has(8); in.at += 8) hash = turned(hash ^ mixed(0, eight(in.at)), 27) * k1 + k4;
  if (in.has(4)) hash = turned(hash ^ in.take(4) * k1, 23) * k2 + k3;
  while (in.has(1)) hash = turned(hash ^ in.take(1) * k5, 11) * k1;
  hash = (hash ^ hash >> 33) * k2;
  hash = (hash ^ hash >> 29) * k3;
  return hash ^ hash >> 32;
}

}  // namespace brickcache::warp
