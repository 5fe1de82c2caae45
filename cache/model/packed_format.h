// A packed block: frames of 16 KiB, each byte-shuffled and then one LZ4 block, one after the other. A frame
// that does not shrink is only shuffled. The sizes are kept apart, by the policy.
#pragma once

#include <cstdint>

namespace brickcache {

/// A GPU decodes a frame with one warp, so a block must have thousands to keep it busy.
inline constexpr std::uint32_t kPackedFrameBytes = 16 << 10;

/// Of the staging: the decoder's tables and scratch for one frame.
inline constexpr std::uint32_t kFrameTableBytes = 256;

/// What it takes to unpack a block on the device: both of its forms, and the tables.
constexpr std::uint64_t staging_to_unpack(std::uint64_t plain_bytes, std::uint64_t packed_bytes) {
  return (plain_bytes / kPackedFrameBytes + 1) * (kPackedFrameBytes + kFrameTableBytes) + packed_bytes;
}

}  // namespace brickcache
