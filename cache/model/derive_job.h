// What the policy asks of a reader that derives a level, and what that reports.
#pragma once

#include <cstdint>
#include <vector>
#include "cache/model/read_job.h"

namespace brickcache {

/// One child of a derived chunk.
struct DeriveInput {
  enum class From : std::uint8_t { zeros, block, store };

  BrickCoord chunk;
  From from = From::zeros;
  BlockPlace block{};
  ValueRange range{};  ///< Of a brick in a block.
};

/// Without inputs, it only looks for the chunk in the cache folder.
struct DeriveJob {
  JobId id{};
  SharedLevel level;
  BrickCoord chunk;
  std::vector<DeriveInput> inputs;
};

/// The error `not_found`, here or from a derived level's tile, means that a chunk has been lost from the
/// cache folder. It is then made again, up to this many times.
inline constexpr int kMaxLosses = 4;

struct DeriveResult {
  bool stored = false;
  SharedError error{};
};

}  // namespace brickcache
