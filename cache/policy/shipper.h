// Serves the bricks of bulk requests from packed tiles, with no block on the host. They go a block's worth at
// a time, as one cargo: to the device, which decodes and measures them, or only as far as the packed tier.
//
// Invariants:
// - A cargo that has set out holds its tiles on the device until its last brick is given up.
// - A cargo waits for room only behind others of its own file. Otherwise it is refused. So one slow
//   file holds up no other.
// - It reports no errors. Whatever goes wrong, the bricks are refused, and take the way through blocks.
#pragma once

#include <list>

#include "cache/policy/tiers/device_tier.h"
#include "cache/policy/tiers/host_tier.h"

namespace brickcache {

class Shipper {
 public:
  struct Cargo : TileClaim {
    enum class Stage : std::uint8_t { gathering, claimed, to_measure, measuring, ready };

    NodeKey block;
    bool to_device = true;
    Stage stage = Stage::gathering;
    std::vector<NodeId> bricks;  ///< That are wanted, and have not been reported.
    std::size_t wants = 0;
    std::vector<NodeId> measured;
    std::shared_ptr<TileSet> set;
    UrgencyQueue<Cargo>::Place place;
    std::list<Cargo>::iterator self;
  };

  Shipper(const MemoryPlan& plan, HostTier& host, DeviceTier& device)
      : plan_(plan), host_(host), device_(device) {}

  /// Null if the brick is better served by its block.
  Cargo* want(const SharedLevel& level, NodeId brick, const Manner& manner);
  void unwant(Cargo& cargo, NodeId brick);
  void promote(Cargo& cargo, Urgency urgency);

  /// False if the cargo is no way to serve a brick that is now wanted so.
  bool suits(const Cargo& cargo, const Manner& manner) const {
    return cargo.to_device ? may_send(manner) : may_stock(manner);
  }
  void allow_kernels(bool allowed) { kernels_allowed_ = allowed; }

  /// Reports each wanted brick once. False if nothing has moved.
  bool collect(std::vector<SettledBrick>& settled, std::vector<NodeKey>& refused);
  void dispatch(std::vector<DecodeJob>& jobs, bool more_coming);
  void finish(std::size_t lane, const DecodeResult& result);

  /// A hit is a brick whose own tile was on the host.
  const TierCounters& counters() const { return counters_; }

  /// Returns how many bricks are wanted, and how many tiles are claimed on the device.
  std::pair<std::size_t, std::size_t> check_invariants() const;

 private:
  using Stage = Cargo::Stage;

  /// Exists while the file has cargo for the device.
  struct Line {
    UrgencyQueue<Cargo> waiting;
    std::size_t under_way = 0;
    bool blocked = false;  // Until room comes free.
  };

  bool may_send(const Manner& manner) const {
    return kernels_allowed_ && manner.bulk && manner.for_slot && !manner.promotion;
  }
  static bool may_stock(const Manner& manner) { return manner.bulk && manner.stocking; }
  bool should_send(const Level& level, const BlockLayout& block, const TileKey& own,
                   const Manner& manner) const;
  bool should_stock(Level& level) const;
  static void list_tiles(Cargo& cargo);
  void set_out(std::vector<NodeKey>& refused);
  void take_in(Cargo& cargo, std::vector<SettledBrick>& settled);
  void take_measures(const std::vector<BrickValues>& values, std::vector<SettledBrick>& settled,
                     std::vector<NodeKey>& refused);
  static void refuse(Cargo& cargo, std::vector<NodeKey>& refused);
  void end_if_unwanted(Cargo& cargo);

  MemoryPlan plan_;
  HostTier& host_;
  DeviceTier& device_;
  std::list<Cargo> cargoes_;
  std::unordered_map<NodeKey, Cargo*, NodeKey::Hash> gathering_;
  std::optional<NodeKey>
      declined_;  // Since the last `collect`. A batch asks for one block many times running.
  std::map<std::uint64_t, Line> lines_;
  UrgencyQueue<Cargo> to_stock_;
  UrgencyQueue<Cargo> to_measure_;
  std::vector<Cargo*> measuring_;
  std::optional<DecodeResult> measures_;
  TileClaim::Inbox arrived_;
  bool kernels_allowed_ = true;
  TierCounters counters_;
};

}  // namespace brickcache
