// The LRU order of slots, slabs, blocks and tiles.
//
// Only what may be evicted is on a list: an entry leaves it while it is held and rejoins at the newest
// end when it is let go. So eviction never searches.
//
// What only a scan has touched, such as a preload, stands in a line of its own. While other clients are
// active, a scan that needs room takes from that line before it takes anything that they used lately.
// Everyone else evicts the oldest entry of either line.
#pragma once

#include <algorithm>
#include <boost/intrusive/list.hpp>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace brickcache {

/// Its owner and its list may be destroyed in either order.
struct LruLink
    : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
  std::uint64_t last_use = 0;  ///< A tick of the pool's clock.
  bool scanned = false;        ///< Must not change while the entry is listed.
};

/// Counts one pool's uses, and knows which of them are recent.
class LruClock {
 public:
  /// An entry used after this tick is spared. This one spares none.
  static constexpr std::uint64_t kNever = UINT64_MAX;

  std::uint64_t now() const { return tick_; }
  std::uint64_t next() { return ++tick_; }

  /// Uses are recent for the rest of their period, and all of the next.
  void begin_period() { recent_after_ = std::exchange(period_start_, tick_); }
  bool is_recent(const LruLink& entry) const { return entry.last_use > recent_after_; }
  void set_guarding(bool guarding) { guarding_ = guarding; }
  std::uint64_t spare_after(bool for_scan) const { return for_scan && guarding_ ? recent_after_ : kNever; }

 private:
  std::uint64_t tick_ = 0;
  std::uint64_t period_start_ = 0;
  std::uint64_t recent_after_ = 0;
  bool guarding_ = false;
};

/// The lower rank is evicted first.
inline std::pair<bool, std::uint64_t> eviction_rank(const LruLink& entry, std::uint64_t spare_after) {
  return {!entry.scanned && entry.last_use > spare_after, entry.last_use};
}

/// Does not own its entries, which derive from `LruLink`.
template <class Entry>
class LruList {
 public:
  void push_newest(Entry& entry, std::uint64_t tick) {
    entry.last_use = tick;
    line_of(entry).push_back(entry);
    ++size_;
  }

  void remove(Entry& entry) {
    entry.unlink();
    --size_;
  }

  /// The first entry, in the order of eviction, that `accept` returns true for; or null.
  template <class Accept>
  Entry* find_victim(std::uint64_t spare_after, const Accept& accept) {
    auto used = used_.begin();
    auto scanned = scanned_.begin();
    while (used != used_.end() || scanned != scanned_.end()) {
      const bool take_used =
          scanned == scanned_.end() ||
          (used != used_.end() && eviction_rank(*used, spare_after) < eviction_rank(*scanned, spare_after));
      if (Entry& entry = take_used ? *used++ : *scanned++; accept(entry)) return &entry;
    }
    return nullptr;
  }

  Entry* victim(std::uint64_t spare_after = LruClock::kNever) {
    return find_victim(spare_after, [](const Entry& /*entry*/) { return true; });
  }

  std::size_t size() const { return size_; }

 private:
  using Line = boost::intrusive::list<Entry, boost::intrusive::constant_time_size<false>>;

  Line& line_of(const Entry& entry) { return entry.scanned ? scanned_ : used_; }

  Line used_;
  Line scanned_;
  std::size_t size_ = 0;
};

}  // namespace brickcache
