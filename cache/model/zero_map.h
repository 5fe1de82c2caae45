// Which bricks of a level are known to be zero, ghost layer included.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_set>
#include <vector>

#include "proto/octree.h"

namespace brickcache {

class ZeroMap {
 public:
  /// Everything outside `occupied` is zero. At `max_nodes` it forgets what was found by reading, which
  /// costs a second read and nothing else.
  ZeroMap(const BrickBox& occupied, std::size_t max_nodes) : occupied_(occupied), max_nodes_(max_nodes) {}

  /// True if all of the node is known to be zero.
  bool contains(NodeId node) const;

  bool contains(const BrickBox& bricks) const;

  /// Records a brick that was read and found zero. Eight zero siblings become their parent.
  void add(NodeId brick);

  /// Records that the file has written voxels only below these nodes, which are sorted and of one height.
  void set_written(std::vector<NodeId> nodes) { written_ = std::move(nodes); }

  void clear() { found_.clear(); }
  std::size_t nodes() const { return found_.size(); }

 private:
  bool contains(const BrickBox& bricks, NodeId node) const;
  bool unwritten(NodeId node) const;

  BrickBox occupied_;
  std::size_t max_nodes_;
  std::optional<std::vector<NodeId>> written_;
  std::unordered_set<std::uint64_t> found_;
  int tallest_found_ = -1;
};

}  // namespace brickcache
