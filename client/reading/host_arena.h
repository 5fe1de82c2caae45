// The daemon's host memory, mapped read-only, and where this client has found tiles and bricks in it.
//
// A place that is remembered is read again with no message to the daemon. Its seal tells whether it still has
// those voxels: check it after the copy.
#pragma once

#include <tsl/robin_map.h>

#include <chrono>
#include <mutex>
#include <optional>

#include "client/reading/cutter.h"
#include "proto/wire.h"
#include "util/os/mapping.h"

namespace brickcache {

class HostArena {
 public:
  struct Place {
    std::uint64_t offset = 0;
    std::uint64_t seal = 0;  ///< 0 stands for zeros, which lie nowhere.
    VoxelBox array{};
  };

  /// A level of one open volume.
  struct Source {
    std::uint64_t volume = 0;
    std::uint16_t level = 0;
  };

  HostArena(const Descriptor& arena, const wire::WelcomeT& welcome);

  FoundPiece locate(const Piece& piece, const Place& place) const {
    return {piece, place.seal == 0 ? nullptr : mapping_.data() + place.offset, place.array};
  }

  /// Its offset in the slot pool, if it is a tile that the device has decoded.
  std::optional<std::uint64_t> in_pool(const Place& place) const {
    if (place.seal == 0 || place.offset < first_device_place_) return std::nullopt;
    return place.offset - first_device_place_ + device_tiles_offset_;
  }

  /// True if all that has been copied from the place is right.
  bool is_intact(const Place& place) const;

  /// For each cell, its place if that is known and intact.
  std::vector<std::optional<Place>> recall(Source source, std::span<const Round::Cell> cells);
  void remember(Source source, const VoxelBox& cell, const Place& place);

  /// What has been recalled since the last call, for the daemon's LRU order. Unless it is wanted `now`, it is
  /// held back until there is enough of it, or it is old enough.
  std::vector<wire::Place> take_uses(bool now);

 private:
  struct Key {
    std::uint64_t volume = 0;
    std::uint16_t level = 0;
    VoxelBox cell;
    friend bool operator==(const Key&, const Key&) = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const;
  };
  struct Known {
    Place place;
    std::uint64_t told_in = 0;  // The report of uses that it is in.
  };

  Mapping mapping_;
  std::uint64_t seals_offset_;
  std::uint64_t seal_span_bytes_;
  std::uint64_t first_device_place_;
  std::uint64_t device_tiles_offset_;
  std::mutex mutex_;
  tsl::robin_map<Key, Known, KeyHash> places_;
  std::vector<wire::Place> uses_;
  std::uint64_t report_ = 1;
  std::chrono::steady_clock::time_point next_report_;
};

}  // namespace brickcache
