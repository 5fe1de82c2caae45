// Asks for a slot for each brick that has crossed the link often enough to have paid for one.
//
// That is once more voxels of it have been sent than a slot holds. So a volume that is read twice becomes
// resident, but a plane, or a flat image whose bricks are nearly empty, does not.
#pragma once

#include <tsl/robin_map.h>

#include <list>
#include <mutex>

#include "client/link/daemon_link.h"
#include "client/reading/host_arena.h"

namespace brickcache {

class Promoter {
 public:
  struct Sent {
    BrickCoord brick;
    std::int64_t voxels = 0;
  };

  explicit Promoter(DaemonLink& link) : link_(link) {}

  /// It does not wait for the bricks.
  void note(HostArena::Source source, std::span<const Sent> sent);

 private:
  struct Key {
    std::uint64_t level = 0;
    std::uint64_t node = 0;
    friend bool operator==(const Key&, const Key&) = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const {
      return (key.node + (key.level << 40)) * 0x9e3779b97f4a7c15 >> 32;
    }
  };

  struct Request {
    explicit Request(DaemonLink& link) : inbox(link) {}

    DaemonLink::Inbox inbox;
    std::size_t open = 0;
  };

  /// Returns how many bricks are still on their way.
  std::size_t take_answers();

  DaemonLink& link_;
  std::mutex mutex_;
  tsl::robin_map<Key, std::int64_t, KeyHash> sent_voxels_;
  std::list<Request> requests_;
};

}  // namespace brickcache
