#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "cache/policy/keys.h"

namespace brickcache {

/// A priority queue of entries that it does not own. Equally urgent ones keep their order of entry, so a
/// replay does not depend on addresses.
template <class Entry>
class UrgencyQueue {
  using Map = std::multimap<Urgency, Entry*>;

 public:
  /// An entry's place in the queue, kept in its member `place`. Empty while it is not queued.
  using Place = std::optional<typename Map::iterator>;

  /// Queues the entry, or moves it.
  void put(Entry& entry, Urgency urgency) {
    if (entry.place && (*entry.place)->first == urgency) return;
    remove(entry);
    entry.place = entries_.emplace_hint(entries_.end(), urgency, &entry);
  }

  /// Queues the entry, or moves it if that brings it forward.
  void promote(Entry& entry, Urgency urgency) {
    if (!entry.place || urgency < (*entry.place)->first) put(entry, urgency);
  }

  void remove(Entry& entry) {
    if (entry.place) entries_.erase(*entry.place);
    entry.place.reset();
  }

  bool empty() const { return entries_.empty(); }
  std::size_t size() const { return entries_.size(); }
  Entry& front() const { return *entries_.begin()->second; }
  Urgency front_urgency() const { return entries_.begin()->first; }

  /// Pairs of urgency and entry, most urgent first.
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  Map entries_;
};

}  // namespace brickcache
