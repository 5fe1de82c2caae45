// Host memory into which the daemon copies parts of leased slots, so that a reader needs no CUDA of its own.
#pragma once

#include <condition_variable>
#include <mutex>
#include <span>
#include <vector>

#include "client/pool/pieces.h"
#include "util/handle.h"
#include "util/os/descriptor.h"
#include "util/os/mapping.h"

namespace brickcache {

class DaemonLink;

class Window {
 public:
  Window(DaemonLink& link, const Descriptor& memory);

  /// Any thread may call it. It returns when `out` has the pieces.
  void gather(std::span<const PatchPiece> pieces, const PieceLayout& layout, std::byte* out);

 private:
  /// The offset of a pane that no other thread is using. The daemon copies in order, so a copy that was given
  /// up on cannot land after the next one.
  Handle<std::size_t> take_pane();

  DaemonLink& link_;
  Mapping mapping_;
  std::mutex mutex_;
  std::condition_variable pane_came_back_;
  std::vector<std::size_t> free_panes_;
};

}  // namespace brickcache
