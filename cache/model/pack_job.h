// What the policy asks of the packer.
#pragma once

#include <cstdint>
#include <vector>
#include "cache/model/keys.h"

namespace brickcache {

/// The stored size of each frame of a packed block.
using PackedSizes = std::vector<std::uint32_t>;

struct PackJob {
  enum class Kind : std::uint8_t {
    pack,  ///< In place. Its result is the sizes, or none if the block does not shrink.
    move,
    unpack,
  };

  JobId id{};
  Kind kind = Kind::pack;
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  std::uint64_t plain_bytes = 0;
  std::size_t width = 1;
  PackedSizes sizes;
};

}  // namespace brickcache
