// A wait for some tiles of one level, in the packed tier or on the device.
#pragma once

#include <boost/container/small_vector.hpp>
#include <boost/intrusive/list.hpp>

#include "cache/model/decode_job.h"

namespace brickcache {

/// It must not move until it is released.
struct TileClaim
    : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
  using Inbox = boost::intrusive::list<TileClaim, boost::intrusive::constant_time_size<false>>;

  struct Tile {
    VoxelBox box;
    std::uint64_t offset = kZeroTile;  ///< Once it has arrived.
  };

  SharedLevel level;
  boost::container::small_vector<Tile, 1> tiles;
  Urgency urgency;
  bool scan = true;

  /// It is put here once: when all have arrived, or one is refused.
  Inbox* inbox = nullptr;
  std::size_t missing = 0;

  /// Whatever the cause. The CPU's way then finds out what is wrong, and which voxels that touches.
  bool refused = false;

  TileKey key(std::size_t index) const { return {level->id, tiles[index].box}; }

  void begin(Inbox& reply_to) {
    inbox = &reply_to;
    missing = tiles.size();
    refused = false;
  }

  void arrive(std::size_t index, std::uint64_t offset) {
    tiles[index].offset = offset;
    if (--missing == 0 && !refused) inbox->push_back(*this);
  }

  void refuse() {
    if (!std::exchange(refused, true)) inbox->push_back(*this);
  }
};

/// The claims that wait for one tile.
class TileWaits {
 public:
  bool empty() const { return waits_.empty(); }
  void add(TileClaim& claim, std::size_t index) { waits_.emplace_back(&claim, index); }
  void remove(const TileClaim& claim) {
    const auto gone = std::ranges::remove(waits_, &claim, &Wait::first);
    waits_.erase(gone.begin(), gone.end());
  }

  /// Nothing refuses them.
  void end(std::optional<std::uint64_t> offset) {
    for (const auto& [claim, index] : waits_) offset ? claim->arrive(index, *offset) : claim->refuse();
    waits_.clear();
  }

 private:
  using Wait = std::pair<TileClaim*, std::size_t>;
  boost::container::small_vector<Wait, 2> waits_;
};

}  // namespace brickcache
