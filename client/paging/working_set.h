// The bricks that a view holds and has asked for, steered by what its frames used and missed.
#pragma once

#include <chrono>
#include <list>
#include <unordered_map>
#include <vector>

#include "client/paging/coarsening.h"
#include "client/paging/pages.h"
#include "client/view.h"

namespace brickcache {

class WorkingSet {
 public:
  /// A page that has come or gone.
  struct Change {
    PageKey key = 0;
    std::uint32_t cell = 0;
    std::uint32_t place = shading::bc_no_voxels;
    ValueRange range{};
    std::uint64_t slot_offset = 0;  ///< Of one that has come.
    bool zero = false;
    TexelCoding coding{};
  };

  /// What is new to a frame. The leases must last until it has copied what came, and until earlier frames
  /// have ended.
  struct Update {
    std::vector<Page> pages;
    std::vector<Change> came;
    std::vector<Change> went;
    std::vector<Lease> leases;
  };

  /// Of the client's quota, in bricks.
  struct Share {
    std::size_t bricks = 0;
    std::size_t returning = 0;  ///< The leases of updates that have not ended yet.
  };

  WorkingSet(Volume volume, Shelf shelf);
  WorkingSet(const WorkingSet&) = delete;
  WorkingSet& operator=(const WorkingSet&) = delete;
  ~WorkingSet();

  void set_visible(std::optional<ValueRange> values);
  const std::optional<ValueRange>& visible() const { return visible_; }
  float coarsening() const { return coarsening_.factor(); }
  std::size_t max_pages() const { return max_pages_; }
  std::size_t leases() const { return leases_; }
  const ViewStatus& status() const { return status_; }

  /// Asks for the frame's misses, cancels what it no longer wanted, and drops what it did not use.
  void learn(const Feedback& feedback, Share share);

  /// Takes in the bricks that have come, or that come by the deadline. True if none is awaited.
  bool receive(std::chrono::steady_clock::time_point deadline);

  /// For `frame` and later. Nothing if the pages are the same as before.
  std::optional<Update> take_update(std::uint64_t frame);

  /// Of a page that an update has had.
  std::optional<std::uint32_t> id_of(PageKey key) const;

 private:
  using Key = PageKey;
  static constexpr std::uint64_t kNotYetShown = UINT64_MAX;

  struct Entry {
    Change page;  // Its key is 0 while the entry is free.
    Lease lease;
    std::uint64_t last_used = kNotYetShown;

    bool takes_room() const { return page.place != shading::bc_no_voxels && !page.zero; }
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

  std::vector<Key> new_misses(const Feedback& feedback);
  void cancel_unwanted(std::uint64_t frame);
  void drop_unused(std::uint64_t frame, std::size_t wanted, std::size_t share_bricks);
  std::size_t room(std::size_t share_bricks) const;
  void ask(std::vector<Key> keys, std::size_t most, std::uint64_t frame);
  void squeeze();
  void note_failure(Key key, const std::shared_ptr<const Error>& error);
  void take(const Order& order, BrickResult result);
  void drop(Entry& entry);

  Volume volume_;
  Shelf shelf_;
  std::size_t max_pages_;
  std::optional<ValueRange> visible_;
  std::vector<Entry> entries_;  // By page id.
  std::vector<std::uint32_t> free_ids_;
  std::unordered_map<Key, std::uint32_t> ids_;
  std::vector<std::uint32_t> free_cells_;
  std::size_t held_ = 0;    // The entries that take room.
  std::size_t leases_ = 0;  // That take quota, here and in `next_`.

  // When the pool itself is full, the view makes do with less for a while, and twice as long each time.
  std::size_t squeezed_share_ = 0;
  std::chrono::steady_clock::time_point squeezed_until_;
  std::chrono::seconds squeeze_{4};
  std::list<Order> orders_;
  std::unordered_map<Key, Pending> pending_;
  std::unordered_map<Key, Failure> failures_;
  Update next_;  // What has gone is still in the table on the GPU.
  bool changed_ = false;
  Coarsening coarsening_;
  ViewStatus status_;
};

}  // namespace brickcache
