#include "cache/codec/checksum.h"

#include <libdeflate.h>

#include <algorithm>
#include <boost/crc.hpp>

#include "proto/error.h"

namespace brickcache {
namespace {

std::uint64_t take_sum(ConstBytes& bytes, SumPlace place) {
  if (bytes.size() < 4) throw Error(ErrorCode::unreadable, "it is too short to have its checksum");
  if (place == SumPlace::start) return take_little_endian(bytes, 4);
  ConstBytes word = bytes.last(4);
  bytes = bytes.first(bytes.size() - 4);
  return take_little_endian(word, 4);
}

}  // namespace

std::uint32_t fletcher32(ConstBytes in) {
  // Modulo 65535, but only a sum of zeros comes out as 0.
  const auto fold = [](std::uint64_t sum) { return sum == 0 ? 0 : (sum - 1) % 65535 + 1; };
  constexpr std::size_t kBytesBeforeOverflow = 1 << 20;
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  for (std::size_t start = 0; start < in.size(); start += kBytesBeforeOverflow) {
    for (std::size_t i = start; i < std::min(start + kBytesBeforeOverflow, in.size()); i += 2) {
      low += std::to_integer<unsigned>(in[i]) << 8 |
             (i + 1 < in.size() ? std::to_integer<unsigned>(in[i + 1]) : 0);
      high += low;
    }
    low = fold(low);
    high = fold(high);
  }
  return static_cast<std::uint32_t>(high << 16 | low);
}

ConstBytes without_fletcher32(ConstBytes bytes) {
  const std::uint64_t stored = take_sum(bytes, SumPlace::end);
  const std::uint32_t sum = fletcher32(bytes);
  // Before 1.6.3, libhdf5 summed little-endian words. It still accepts that.
  if (stored != sum && stored != ((sum & 0x00ff00ff) << 8 | (sum >> 8 & 0x00ff00ff)))
    throw Error(ErrorCode::unreadable, "its Fletcher-32 checksum is wrong");
  return bytes;
}

ConstBytes without_crc32(ConstBytes bytes, SumPlace place) {
  const std::uint64_t stored = take_sum(bytes, place);
  if (libdeflate_crc32(0, bytes.data(), bytes.size()) != stored)
    throw Error(ErrorCode::unreadable, "its CRC-32 checksum is wrong");
  return bytes;
}

ConstBytes without_adler32(ConstBytes bytes, SumPlace place) {
  const std::uint64_t stored = take_sum(bytes, place);
  if (libdeflate_adler32(1, bytes.data(), bytes.size()) != stored)
    throw Error(ErrorCode::unreadable, "its Adler-32 checksum is wrong");
  return bytes;
}

ConstBytes without_crc32c(ConstBytes bytes, SumPlace place) {
  const std::uint64_t stored = take_sum(bytes, place);
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  if (crc.checksum() != stored) throw Error(ErrorCode::unreadable, "its CRC-32C checksum is wrong");
  return bytes;
}

}  // namespace brickcache
