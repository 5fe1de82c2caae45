// Lets clients copy from host memory that they do not hold.
//
// A client that is told of a tile's or a block's place gets a number with it, which also stands in a table
// that the client can read. That entry is cleared before the place is reused. So if it is still there after
// a copy, the copy is right.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace brickcache {

struct SealChange {
  std::uint64_t offset = 0;  ///< Of the extent.
  std::uint64_t seal = 0;    ///< 0 breaks it.
};

class Seals {
 public:
  /// No number is given twice.
  std::uint64_t set(std::uint64_t offset) { return changes_.emplace_back(SealChange{offset, ++last_}).seal; }
  void clear(std::uint64_t offset) { changes_.push_back({offset, 0}); }

  /// To be written to the table in this order, before any reply is sent or any job started.
  std::vector<SealChange> take_changes() { return std::exchange(changes_, {}); }

 private:
  std::vector<SealChange> changes_;
  std::uint64_t last_ = 0;
};

}  // namespace brickcache
