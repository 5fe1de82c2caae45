#pragma once

#include <boost/intrusive/set.hpp>
#include <cstddef>

#include "cache/model/keys.h"

namespace brickcache {

/// A priority queue of entries that it does not own, and that must not move while they are queued. Equally
/// urgent ones keep their order of entry, so a replay does not depend on addresses.
template <class Entry>
class UrgencyQueue {
 public:
  /// An entry's place in the queue, kept in its member `place`. False while it is not queued.
  struct Place : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    Urgency urgency;
    Entry* entry = nullptr;

    explicit operator bool() const { return entry != nullptr; }
    friend bool operator<(const Place& a, const Place& b) { return a.urgency < b.urgency; }
  };

  /// Queues the entry, or moves it.
  void put(Entry& entry, Urgency urgency) {
    if (entry.place && entry.place.urgency == urgency) return;
    remove(entry);
    entry.place.urgency = urgency;
    entry.place.entry = &entry;
    places_.insert(places_.end(), entry.place);
  }

  /// Queues the entry, or moves it if that brings it forward.
  void promote(Entry& entry, Urgency urgency) {
    if (!entry.place || urgency < entry.place.urgency) put(entry, urgency);
  }

  void remove(Entry& entry) {
    if (entry.place) places_.erase(places_.iterator_to(entry.place));
    entry.place.entry = nullptr;
  }

  bool empty() const { return places_.empty(); }
  std::size_t size() const { return places_.size(); }
  Entry& front() const { return *places_.begin()->entry; }
  Entry& back() const { return *places_.rbegin()->entry; }
  Urgency front_urgency() const { return places_.begin()->urgency; }

  /// The places, most urgent first.
  auto begin() const { return places_.begin(); }
  auto end() const { return places_.end(); }

 private:
  boost::intrusive::multiset<Place> places_;
};

}  // namespace brickcache
