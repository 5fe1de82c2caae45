// Takes bricks from the file to a slot. Everyone who wants a brick shares its one load.
//
// Invariants:
// - A load holds its block or its cargo from start to end, and its slot from the start of the copy.
// - A slot is taken only for a brick that has been read and is not zero. So zero bricks, failed bricks
//   and slow files evict nothing.
// - A load that nobody waits for ends at once, unless its copy is in flight.
#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <memory>
#include <optional>
#include <vector>

#include "cache/model/read_job.h"
#include "cache/model/upload.h"
#include "cache/policy/shipper.h"
#include "cache/policy/tiers/slot_pool.h"

namespace brickcache {

/// The end of a wait. With neither slot nor error, the brick is zero, invisible, or was wanted on the
/// host only.
struct Arrival {
  Waiter* waiter = nullptr;
  std::optional<SlotId> slot{};  ///< Held for the waiter, who must let it go.
  bool zero = false;
  SharedError error{};
  BlockPlace block{};  ///< These two are for a waiter that keeps the block.
  ValueRange range{};
};

struct UploadCounters {
  std::uint64_t direct_bricks = 0;
  std::uint64_t whole_block_bricks = 0;
  std::uint64_t packed_bricks = 0;
  std::uint64_t bytes = 0;  ///< That crossed the link.
};

class Loader {
 public:
  Loader(const MemoryPlan& plan, SlotPool& slots, HostTier& host, Shipper& shipper)
      : plan_(plan), slots_(slots), host_(host), shipper_(shipper) {}

  /// Requires that the brick is not resident, if the waiter needs a slot. A bulk manner allows the
  /// whole-block path.
  void join(Waiter& waiter, const SharedLevel& level, const Manner& manner);

  /// Does nothing if the waiter has arrived.
  void leave(Waiter& waiter);

  /// For the end of the daemon, before the waiters are destroyed.
  void forget_waiters() {
    loads_.for_each([](const auto& load) { load->waiters.clear(); });
  }

  /// True while the brick's slot is still being written.
  bool copying(const NodeKey& key) const;
  bool uploading(std::size_t width) const;

  /// Moves on the loads whose bricks have been read. False if there were none.
  bool collect();

  /// Without kernels, nothing is decoded or cut on the device.
  void allow_kernels(bool allowed);

  /// Starts the most urgent copies on the free lanes.
  void start_uploads(std::vector<Upload>& uploads);
  /// With an error, nothing is believed of the lane's slots, and their bricks fail.
  void finish_upload(std::size_t lane, const SharedError& error);

  std::vector<Arrival> take_arrivals() { return std::exchange(arrivals_, {}); }

  /// A waiter whose brick is ready while every slot it could have is held, and no copy in flight will
  /// change that. The least urgent one, or null.
  Waiter* starved();

  std::size_t loads() const { return loads_.size(); }
  std::size_t ready_bricks() const;
  std::size_t copying_bricks() const;

  const UploadCounters& counters() const { return counters_; }

  /// Returns how many slots the copies in flight hold.
  std::size_t check_invariants(std::size_t wanted) const;

 private:
  enum class Stage : std::uint8_t {
    reading,  ///< Its block is being placed or filled, or its cargo is under way.
    ready,    ///< It is whole in its block or its tiles, and waits for a lane and a slot.
    copying,  ///< It has a slot, and a lane is writing it.
  };

  struct Load {
    NodeKey key;
    SharedLevel level;
    Stage stage = Stage::reading;
    Manner manner;
    boost::intrusive::list<Waiter> waiters;
    const BlockLayout* block = nullptr;
    std::uint64_t block_offset = 0;
    ValueRange range;
    SlotId slot{};
    Shipper::Cargo* cargo = nullptr;  // In place of a block.
    UrgencyQueue<Load>::Place place;

    std::size_t width() const { return level->layout.width(); }
  };

  Load* find(const NodeKey& key) const;
  bool settle(Load& load, const SettledBrick& brick);
  void use_block(Load& load);
  Upload start_cuts(std::size_t lane, const Load& first);
  Upload start_plain(std::size_t lane, const Load& first);
  UrgencyQueue<Load>& ready_queue(const Load& load) { return ready_[width_class(load.width())]; }
  Load* most_urgent_ready();
  std::vector<Load*> ready_in_block(const Load& first);
  std::vector<Load*> direct_run(const Load& first);
  Upload start_copies(std::size_t lane, std::vector<Load*> loads, bool whole_block);
  static bool is_done_on_host(const Waiter& waiter, const Load& load);
  void arrive_on_host(Waiter& waiter, const Load& load);
  void end(Load& load, const Arrival& outcome);

  MemoryPlan plan_;
  SlotPool& slots_;
  HostTier& host_;
  Shipper& shipper_;
  BrickMap<std::unique_ptr<Load>> loads_;
  std::vector<std::unique_ptr<Load>> spare_loads_;
  std::array<UrgencyQueue<Load>, kWidthClasses> ready_;
  std::array<std::vector<Load*>, kLanes> lanes_;
  bool kernels_allowed_ = true;
  std::vector<Arrival> arrivals_;
  UploadCounters counters_;
};

}  // namespace brickcache
