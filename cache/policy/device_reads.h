// Has the device decode tiles for a read into a GPU array, whose client then copies them out of the pool.
//
// Invariants:
// - A read never waits for room here. It takes the CPU's way instead.
// - It reports no errors. Whatever goes wrong, the tile is refused, and the CPU finds out why.
#pragma once

#include <unordered_map>

#include "cache/policy/batches.h"
#include "cache/policy/tiers/device_tier.h"
#include "cache/policy/tiers/host_tier.h"

namespace brickcache {

class DeviceReads {
 public:
  struct Arrived {
    Request* request = nullptr;
    bool refused = false;
    bool zero = false;
  };

  DeviceReads(const MemoryPlan& plan, HostTier& host, DeviceTier& device)
      : plan_(plan), host_(host), device_(device) {}

  /// True if the tiles that the batch misses are better decoded here than by the readers alone.
  bool suits(const OpenBatch& batch) const;

  /// False if there is no room, or a client is drawing. The tile is held until the request leaves.
  bool join(Request& request, const Manner& manner);
  void leave(const Request& request);

  /// Refuses those that wait, unless `allowed`.
  void allow_kernels(bool allowed);

  /// Each request that has joined is reported once.
  std::optional<Arrived> next_arrival();

  /// Each has a claim on one tile.
  std::size_t size() const { return reads_.size(); }

 private:
  struct Read : TileClaim {
    Request* request = nullptr;
  };

  MemoryPlan plan_;
  HostTier& host_;
  DeviceTier& device_;
  std::unordered_map<const Request*, Read> reads_;
  TileClaim::Inbox arrived_;
  bool kernels_allowed_ = true;
};

}  // namespace brickcache
