// Puts voxels into a client's own GPU memory: from the slots if they are there, and else from tiles and
// blocks.
#pragma once

#include "client/link/daemon_link.h"
#include "client/reading/host_arena.h"
#include "client/reading/passes.h"
#include "client/reading/promoter.h"

namespace brickcache {

class Sender {
 public:
  struct Terms {
    PieceLayout layout;
    VoxelCoord reach;  ///< As a pass has it.
    std::byte* out = nullptr;
    CudaStream stream = nullptr;
    bool from_slots = true;  ///< If not, it needs no quota.
  };

  struct Source {
    HostArena::Source name;
    const LevelInfo* level = nullptr;
  };

  Sender(DaemonLink& link, const Terms& terms);

  /// The piece lies in its level. It may not be sent before `finish`.
  void add(const Source& source, const Piece& piece);
  void finish();

  /// All of a pass.
  void send(const Source& source, const Pass& pass);

 private:
  void take_from_slots();
  void note_absent(const Source& source, const Piece& piece, BrickCoord brick);
  void send_absent();
  void borrow(const Source& source, std::span<const Piece> boxes) const;

  DaemonLink& link_;
  Terms terms_;
  PoolView::Output output_;
  BrickFormat brick_;
  std::int64_t round_bricks_;

  // The next request to the daemon.
  std::vector<SlottedPiece> pieces_;
  std::vector<Source> sources_;
  std::int64_t bricks_ = 0;

  Source absent_source_;
  std::vector<Piece> absent_;
  std::vector<Promoter::Sent> sent_;
};

}  // namespace brickcache
