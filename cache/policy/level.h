#pragma once

#include <memory>

#include "cache/policy/keys.h"
#include "cache/policy/level_layout.h"
#include "cache/policy/zero_map.h"

namespace brickcache {

struct SourceRef;

/// A level as the policy knows it. Handles, requests and reads share it; cached bricks keep only its id.
struct Level {
  Level(LevelId level_id, const LevelLayout& level_layout, std::size_t max_zero_nodes)
      : id(level_id), layout(level_layout), zeros(layout.occupied(), max_zero_nodes) {}

  LevelId id;
  LevelLayout layout;
  ZeroMap zeros;

  /// While this is set, requests wait to learn which parts of the file were ever written.
  bool surveying = false;

  /// What readers open. The policy only passes it on.
  std::shared_ptr<const SourceRef> source;
};

using SharedLevel = std::shared_ptr<Level>;

}  // namespace brickcache
