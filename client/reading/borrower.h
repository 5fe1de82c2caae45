// Reads boxes of a level out of the daemon's host memory: from tiles or, where it has them, from blocks.
#pragma once

#include "client/link/daemon_link.h"
#include "client/reading/host_arena.h"
#include "client/reading/sink.h"

namespace brickcache {

class Borrower {
 public:
  /// `before_copying` runs once, after the first request has gone out. With a `pool_sink`, the daemon may
  /// have the GPU decode tiles, and that gets the pieces of those.
  Borrower(DaemonLink& link, HostArena::Source source, const LevelInfo& level, const PieceLayout& layout,
           Sink sink, std::function<void()> before_copying, Sink pool_sink = nullptr);

  /// The boxes lie in the level. None reaches further than `reach`.
  void read(std::span<const Piece> boxes, VoxelCoord reach);

 private:
  class Request;

  struct Found {
    std::uint32_t cell = 0;
    HostArena::Place place;
  };

  void read_round(const Round& round, std::optional<VoxelCoord> tile);
  void read_tiles(const Round& round, VoxelCoord tile);
  void borrow(const Round& round, std::optional<VoxelCoord> tile, const std::vector<std::uint32_t>& cells,
              const std::vector<Found>& known, std::vector<std::uint32_t>& lost);

  /// Adds the cells whose place was reused meanwhile to `lost`.
  void copy(const Round& round, std::span<const Found> found, std::vector<std::uint32_t>& lost);

  DaemonLink& link_;
  HostArena& arena_;
  HostArena::Source source_;
  const LevelInfo& level_;
  PieceLayout layout_;
  Sink sink_;
  Sink pool_sink_;
  std::function<void()> before_copying_;
  std::vector<Piece> in_blocks_;
};

}  // namespace brickcache
