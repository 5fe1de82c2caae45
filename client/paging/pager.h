// What every kind of view has: a working set, and a share of its client's quota.
#pragma once

#include <exception>

#include "client/link/daemon_link.h"
#include "client/paging/working_set.h"

namespace brickcache {

class Pager {
 public:
  Pager(const Volume& volume, Shelf shelf);
  Pager(const Pager&) = delete;
  Pager& operator=(const Pager&) = delete;
  virtual ~Pager();

  static DaemonLink& link_of(const Volume& volume);

  void set_visible(std::optional<ValueRange> values) { bricks_.set_visible(values); }
  ViewStatus status();
  bool wait_for_bricks(std::chrono::milliseconds patience);
  void prefetch(std::span<const BrickRequest> bricks);

 protected:
  /// Of the oldest frame that has finished and has not been heard from.
  virtual std::optional<Feedback> take_feedback() = 0;

  /// The leases of updates that it has not released yet.
  virtual std::size_t returning() const = 0;

  /// Takes in what has come, and hears from the frames that have finished.
  void open_frame();
  void close_frame();
  void learn();
  /// For leases that the stream's work reads by their offsets.
  static void release_after(std::span<Lease> leases, CudaStream stream);
  void ask_for_preview(const DaemonLink::Inbox& inbox);

  Volume volume_;
  DaemonLink& link_;
  Handle<DaemonLink*> registration_;
  WorkingSet bricks_;
  std::uint64_t frame_ = 0;
  std::exception_ptr broken_;  ///< Once it is set, every frame and every status throws it.

 private:
  std::int64_t brick_bytes() const;
  void count_leases();
  std::size_t share_bricks();

  std::vector<Batch> prefetches_;
  std::int64_t counted_bytes_ = 0;  // In the link's `view_bytes`.
  bool in_frame_ = false;
};

}  // namespace brickcache
