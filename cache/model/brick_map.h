// A map from bricks to small values, for the lookups that every request makes.
//
// Bricks are wanted with their neighbours, so eight siblings share one entry of a flat table: a sweep misses
// the processor's cache once for them all, and allocates nothing.
#pragma once

#include <tsl/robin_map.h>

#include <array>
#include <cstdint>

#include "cache/model/keys.h"

namespace brickcache {

template <class Value>
class BrickMap {
 public:
  /// Null if there is none. Any change to the map may move the value.
  const Value* find(const NodeKey& brick) const {
    const auto found = families_.find(family_of(brick));
    if (found == families_.end() || (found->second.present & bit_of(brick)) == 0) return nullptr;
    return &found->second.values[octant_of(brick)];
  }

  /// False if the brick had a value, which is replaced.
  bool put(const NodeKey& brick, Value value) {
    Family& family = families_[family_of(brick)];
    const bool is_new = (family.present & bit_of(brick)) == 0;
    family.present |= bit_of(brick);
    family.values[octant_of(brick)] = std::move(value);
    size_ += is_new ? 1 : 0;
    return is_new;
  }

  /// Removes the brick's value, which must be there, and returns it.
  Value take(const NodeKey& brick) {
    auto found = families_.find(family_of(brick));
    Family& family = found.value();
    Value value = std::move(family.values[octant_of(brick)]);
    family.present &= ~bit_of(brick);
    if (family.present == 0) families_.erase(found);
    --size_;
    return value;
  }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& [parent, family] : families_) {
      for (unsigned octant = 0; octant < 8; ++octant) {
        if ((family.present >> octant & 1U) != 0) visit(family.values[octant]);
      }
    }
  }

  std::size_t size() const { return size_; }

  /// The entries in use, which are what takes memory.
  std::size_t families() const { return families_.size(); }

 private:
  struct Family {
    std::array<Value, 8> values{};
    unsigned present = 0;
  };

  /// The table takes the low bits, and Morton codes of a plane differ in few of those.
  struct Hash {
    std::size_t operator()(const NodeKey& key) const noexcept {
      const std::uint64_t code = NodeKey::Hash()(key);
      return (code ^ code >> 32) * 0x9e3779b97f4a7c15 >> 32;
    }
  };

  static NodeKey family_of(const NodeKey& brick) { return {brick.level, brick.node.parent()}; }
  static unsigned octant_of(const NodeKey& brick) { return brick.node.bits() & 7U; }
  static unsigned bit_of(const NodeKey& brick) { return 1U << octant_of(brick); }

  tsl::robin_map<NodeKey, Family, Hash> families_;
  std::size_t size_ = 0;
};

}  // namespace brickcache
