// The LRU order of slots, slabs, blocks and tiles.
//
// Only what may be evicted is on a list: an entry leaves it while it is held and rejoins at the newest
// end when it is let go. So the victim is always the oldest entry, and eviction never searches.
#pragma once

#include <boost/intrusive/list.hpp>
#include <cstddef>
#include <cstdint>

namespace brickcache {

struct LruLink : boost::intrusive::list_base_hook<> {
  /// Orders entries that are on different lists of one pool.
  std::uint64_t last_use = 0;
};

/// Does not own its entries, which derive from `LruLink` and must outlive it.
template <class Entry>
class LruList {
 public:
  void push_newest(Entry& entry, std::uint64_t tick) {
    entry.last_use = tick;
    entries_.push_back(entry);
  }

  void remove(Entry& entry) { entries_.erase(entries_.iterator_to(entry)); }

  /// Null if the list is empty.
  Entry* oldest() { return entries_.empty() ? nullptr : &entries_.front(); }

  std::size_t size() const { return entries_.size(); }

  /// Oldest first.
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  boost::intrusive::list<Entry> entries_;
};

}  // namespace brickcache
