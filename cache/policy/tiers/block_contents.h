// What is known of the voxels of one block.
#pragma once

#include <vector>

#include "cache/model/level.h"
#include "cache/policy/tiers/extent_pool.h"

namespace brickcache {

struct BlockContents {
  enum class ShareState : std::uint8_t { absent, requested, pasted };

  struct Brick {
    Urgency urgency;
    SharedError error;
    bool damaged = false;  ///< The error stays: the share is pasted, with a hole in it.
    ValueRange range;
    std::int64_t missing_shares = 0;
    bool nonzero = false;
    bool wanted = false;
    bool bulk = false;

    bool listed = false;  ///< In its block's `unreported`.
  };

  NodeKey key;
  BlockLayout layout;
  std::size_t width = 1;
  std::vector<Brick> bricks;
  std::vector<ShareState> shares;

  bool has(BrickCoord brick) const { return bricks[layout.bricks.index_of(brick)].missing_shares == 0; }
};

}  // namespace brickcache
