#include "cache/model/zero_map.h"

#include <algorithm>

namespace brickcache {

bool ZeroMap::contains(NodeId node) const {
  if ((node.bricks() & occupied_).empty() || unwritten(node)) return true;
  for (int height = node.height(); height <= tallest_found_; ++height, node = node.parent()) {
    if (found_.contains(node.bits())) return true;
  }
  return false;
}

bool ZeroMap::contains(const BrickBox& bricks) const {
  if (bricks.empty()) return true;
  if (!written_ && found_.empty()) return (bricks & occupied_).empty();
  NodeId first = NodeId::of_brick(bricks.lo);
  for (NodeId last = NodeId::of_brick(bricks.hi - BrickCoord::all(1)); first != last; last = last.parent())
    first = first.parent();
  return contains(bricks, first);
}

bool ZeroMap::contains(const BrickBox& bricks, NodeId node) const {
  if ((node.bricks() & bricks).empty() || contains(node)) return true;
  if (node.is_brick()) return false;
  for (unsigned octant = 0; octant < 8; ++octant) {
    if (!contains(bricks, node.child(octant))) return false;
  }
  return true;
}

bool ZeroMap::unwritten(NodeId node) const {
  if (!written_) return false;
  if (written_->empty()) return true;
  // In Morton order a node's descendants are one run, so one search answers at any height.
  const int above = node.height() - written_->front().height();
  const auto lifted = [&](NodeId written) { return written.ancestor(std::max(above, 0)); };
  return !std::ranges::binary_search(*written_, node.ancestor(std::max(-above, 0)), {}, lifted);
}

void ZeroMap::add(NodeId brick) {
  if (contains(brick)) return;
  if (found_.size() >= max_nodes_) found_.clear();
  const auto siblings_zero = [&](NodeId node) {
    for (unsigned octant = 0; octant < 8; ++octant) {
      const NodeId sibling = node.parent().child(octant);
      if (sibling != node && !contains(sibling)) return false;
    }
    return true;
  };
  NodeId node = brick;
  for (; node.height() < NodeId::kDepth && siblings_zero(node); node = node.parent()) {
    for (unsigned octant = 0; octant < 8; ++octant) found_.erase(node.parent().child(octant).bits());
  }
  found_.insert(node.bits());
  tallest_found_ = std::max(tallest_found_, node.height());
}

}  // namespace brickcache
