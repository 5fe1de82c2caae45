// Octree node ids: a leading 1, then the Morton code of the node's position, z in the highest bit.
//
// Every level of every volume has the same tree, 21 deep with bricks as its leaves. So an id does not
// depend on the volume's shape, and a brick outside the volume has one too.
#pragma once

#include <bit>
#include <compare>
#include <cstdint>

#include "proto/geometry.h"

namespace brickcache {

class NodeId {
 public:
  static constexpr int kDepth = 21;
  static constexpr std::int64_t kBricksPerAxis = std::int64_t{1} << kDepth;
  static constexpr BrickBox kAllBricks{{}, BrickCoord::all(kBricksPerAxis)};

  /// The root.
  constexpr NodeId() = default;
  constexpr explicit NodeId(std::uint64_t bits) : bits_(bits) {}

  /// Requires `kAllBricks.contains(at)`.
  static constexpr NodeId of_brick(BrickCoord at) {
    return NodeId(kLeafBit | spread(at.z) << 2 | spread(at.y) << 1 | spread(at.x));
  }

  constexpr std::uint64_t bits() const { return bits_; }
  constexpr bool is_brick() const { return (bits_ & kLeafBit) != 0; }

  /// 0 for a brick, `kDepth` for the root.
  constexpr int height() const { return std::countl_zero(bits_) / 3; }

  constexpr NodeId ancestor(int generations) const { return NodeId(bits_ >> (3 * generations)); }
  constexpr NodeId parent() const { return ancestor(1); }
  constexpr NodeId child(unsigned octant) const { return NodeId(bits_ << 3 | octant); }

  /// The cube of bricks below this node.
  constexpr BrickBox bricks() const {
    const BrickCoord lo = coord();
    return {lo, lo + BrickCoord::all(std::int64_t{1} << height())};
  }

  /// A brick's position; for a larger node, that of its first brick.
  [[gnu::always_inline]] constexpr BrickCoord coord() const {
    const std::uint64_t first = bits_ << (3 * height()) & ~kLeafBit;
    return {gather(first >> 2), gather(first >> 1), gather(first)};
  }

  friend constexpr auto operator<=>(NodeId, NodeId) = default;

 private:
  static constexpr std::uint64_t kLeafBit = std::uint64_t{1} << 63;

  /// Moves bit i to bit 3i.
  static constexpr std::uint64_t spread(std::int64_t value) {
    auto v = static_cast<std::uint64_t>(value);
    v = (v | v << 32) & 0x001f00000000ffff;
    v = (v | v << 16) & 0x001f0000ff0000ff;
    v = (v | v << 8) & 0x100f00f00f00f00f;
    v = (v | v << 4) & 0x10c30c30c30c30c3;
    return (v | v << 2) & 0x1249249249249249;
  }

  /// Moves bit 3i to bit i.
  static constexpr std::int64_t gather(std::uint64_t v) {
    v &= 0x1249249249249249;
    v = (v | v >> 2) & 0x10c30c30c30c30c3;
    v = (v | v >> 4) & 0x100f00f00f00f00f;
    v = (v | v >> 8) & 0x001f0000ff0000ff;
    v = (v | v >> 16) & 0x001f00000000ffff;
    return static_cast<std::int64_t>((v | v >> 32) & 0x1fffff);
  }

  std::uint64_t bits_ = 1;
};

}  // namespace brickcache
