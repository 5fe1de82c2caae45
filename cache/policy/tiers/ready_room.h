// The start of the host pool has its pages and is pinned. The rest is slow to touch, and making it ready
// slows a stream to the slots. So such a stream takes the room of what it has done with, and the pool grows
// afterwards.
#pragma once

#include <functional>

#include "cache/policy/tiers/extent_pool.h"

namespace brickcache {

class ReadyRoom {
 public:
  ReadyRoom(const ArenaPlan& plan, const ExtentPool& pool) : plan_(plan), pool_(pool) {}

  void set_bytes(std::uint64_t bytes) { ready_bytes_ = bytes; }
  bool is_whole_pool() const { return ready_bytes_ >= plan_.bytes(); }
  bool has_gap(std::uint64_t bytes) const { return pool_.has_gap_before(ready_bytes_, bytes); }

  /// Calls `free_one` until there is such a gap. That returns how many bytes it has freed; 0 makes this
  /// false.
  bool make_gap(std::uint64_t bytes, const std::function<std::uint64_t()>& free_one);

  /// How much should be made ready. Streams ask for none while they run, and afterwards for as much as they
  /// would have filled.
  std::uint64_t wanted_bytes(bool streaming) const;

 private:
  ArenaPlan plan_;
  const ExtentPool& pool_;
  std::uint64_t ready_bytes_ = plan_.bytes();
  std::uint64_t missed_bytes_ = 0;  // How far into the pool the last streams would have come.
};

}  // namespace brickcache
