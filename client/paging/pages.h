// The keys and records of shading/lookup.h, as the host handles them.
#pragma once

#include <bit>
#include <functional>
#include <span>

#include "client/brickcache.h"
#include "client/device_view.h"

namespace brickcache {

using Page = shading::bc_Page;

/// Coarser levels have higher ones. It is never 0.
using PageKey = std::uint64_t;

inline constexpr PageKey kFallbackBit = PageKey{shading::bc_fallback_bit} << 32;

/// Bricks that have voxels, at most, and as many pages again for those that are zero or invisible.
inline constexpr std::size_t kMaxHeldBricks = 32767;

inline PageKey key_of(const BrickRequest& brick) {
  const Float3 at{static_cast<float>(brick.at.x), static_cast<float>(brick.at.y),
                  static_cast<float>(brick.at.z)};
  return std::bit_cast<PageKey>(shading::Lookup::bc_key(brick.level, at));
}

inline std::uint16_t level_in(PageKey key) {
  return static_cast<std::uint16_t>((key >> 55) - 1);
}

inline BrickCoord brick_in(PageKey key) {
  const Float3 at = shading::Lookup::bc_brick_of(std::bit_cast<shading::uvec2>(key));
  return {static_cast<std::int64_t>(at.z), static_cast<std::int64_t>(at.y), static_cast<std::int64_t>(at.x)};
}

/// What a frame has used and missed.
struct Feedback {
  std::uint64_t frame = 0;
  float coarsening = 1;
  std::span<const std::uint32_t> used;  ///< A bit for each page id.
  std::span<const PageKey> misses;      ///< And zeros.
};

/// A texture unit rounds its blends of integers to 16 bits. So an atlas has each brick's range spread over
/// all of them: a texel is the voxel less `base`, shifted left. That loses nothing.
struct TexelCoding {
  TexelCoding() = default;
  TexelCoding(VoxelType type, ValueRange range) {
    if (width_of(type) > 2) return;
    const int bits = 8 * static_cast<int>(width_of(type));
    const auto most = static_cast<float>((1 << bits) - 1);
    const float lowest = traits_of(type).kind == 'i' ? -(most + 1) / 2 : 0;
    if (range.empty()) range = ValueRange::all();
    base = static_cast<std::int32_t>(clamped(range.lo, lowest, lowest + most));
    const auto top = static_cast<std::int32_t>(clamped(range.hi, lowest, lowest + most));
    shift = static_cast<std::uint32_t>(bits) - std::bit_width(static_cast<unsigned>(top - base) | 1U);
    gain = most / static_cast<float>(1 << shift);
  }

  std::int32_t base = 0;
  std::uint32_t shift = 0;
  float gain = 1;  ///< From a normalised texel.
};

/// A brick that is to be copied from its slot to a cell.
struct Placed {
  std::uint64_t slot_offset = 0;
  std::uint32_t place = 0;
  TexelCoding coding{};
};

/// Where a view keeps its bricks. With no cells, they stay in their slots.
struct Shelf {
  std::size_t cells = 0;  ///< Numbered from 1. Cell 0 is for all bricks of zeros.
  std::function<std::uint32_t(std::uint32_t)> place_of =
      std::identity();                   ///< From a cell to what its page says.
  std::size_t most_arrivals = SIZE_MAX;  ///< In one frame.
};

}  // namespace brickcache
