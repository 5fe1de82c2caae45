// The bricks that a view holds and has asked for, steered by what its frames used and missed.
#pragma once

#include <chrono>
#include <list>
#include <unordered_map>
#include <vector>

#include "client/paging/coarsening.h"
#include "client/paging/page_table.h"
#include "client/view.h"

namespace brickcache {

class WorkingSet {
 public:
  WorkingSet(Volume volume, std::size_t max_pages);
  WorkingSet(const WorkingSet&) = delete;
  WorkingSet& operator=(const WorkingSet&) = delete;
  ~WorkingSet();

  void set_visible(std::optional<ValueRange> values);
  const std::optional<ValueRange>& visible() const { return visible_; }
  float coarsening() const { return coarsening_.factor(); }
  std::size_t leases() const { return leased_ + dropped_leases_; }
  const ViewStatus& status() const { return status_; }

  /// Asks for the frame's misses, cancels what it no longer wanted, and drops what it did not use.
  void learn(const PageTable::Feedback& feedback, std::size_t share_bricks);

  /// Takes in the bricks that have come, or that come by the deadline. True if none is awaited.
  bool receive(std::chrono::steady_clock::time_point deadline);

  /// The pages for `frame` and later, or null if they are the same as before. After the table has been
  /// updated, `give_back` must follow on the same stream.
  const std::vector<DeviceView::Page>* changed_pages(std::uint64_t frame);
  void give_back(CudaStream stream);

 private:
  using Key = std::uint64_t;
  static constexpr std::uint64_t kNotYetShown = UINT64_MAX;

  struct Entry {
    DeviceView::Page page{};  // Its key is 0 while the entry is free.
    Lease lease;
    std::uint64_t last_used = kNotYetShown;

    bool takes_quota() const { return lease && !lease.zero(); }
  };

  struct Order {
    Batch batch;
    std::vector<Key> keys;
  };

  struct Pending {
    Order* order = nullptr;
    std::uint32_t index = 0;
    std::uint64_t last_missed = 0;
    bool cancelled = false;
  };

  struct Failure {
    std::shared_ptr<const Error> error;
    std::chrono::steady_clock::time_point retry;
  };

  std::vector<Key> new_misses(const PageTable::Feedback& feedback);
  void cancel_unwanted(std::uint64_t frame);
  void drop_unused(std::uint64_t frame, std::size_t wanted, std::size_t share_bricks);
  std::size_t room(std::size_t share_bricks) const;
  void ask(std::vector<Key> keys, std::size_t most, std::uint64_t frame);
  void squeeze();
  void take(const Order& order, BrickResult result);
  void drop(Entry& entry);

  Volume volume_;
  std::size_t max_pages_;
  std::optional<ValueRange> visible_;
  std::vector<Entry> entries_;  // By page id.
  std::vector<std::uint32_t> free_ids_;
  std::unordered_map<Key, std::uint32_t> ids_;
  std::size_t leased_ = 0;
  std::size_t dropped_leases_ = 0;

  // When the pool itself is full, the view makes do with less for a while, and twice as long each time.
  std::size_t squeezed_share_ = 0;
  std::chrono::steady_clock::time_point squeezed_until_;
  std::chrono::seconds squeeze_{4};
  std::list<Order> orders_;
  std::unordered_map<Key, Pending> pending_;
  std::unordered_map<Key, Failure> failures_;
  std::vector<Lease> dropped_;  // Still in the table on the GPU.
  std::vector<DeviceView::Page> pages_;
  bool changed_ = false;
  Coarsening coarsening_;
  ViewStatus status_;
};

}  // namespace brickcache
