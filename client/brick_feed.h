// For an engine that has an atlas and a page table of its own. docs/rendering.md is the guide.
#pragma once

#include "view.h"

namespace brickcache {

struct FedBrick {
  enum class Kind : std::uint8_t {
    voxels,
    zero,       ///< All of it is zero. It takes no cell.
    invisible,  ///< It has no visible value. It takes no cell.
  };

  BrickCoord at;
  std::uint16_t level = 0;
  Kind kind = Kind::voxels;
  std::uint32_t cell =
      0;  ///< For `voxels`: below the feed's count, and no other brick's until this one goes.
  ValueRange range{};
};

/// First forget those that went: their cells may be among those that came.
struct FeedChanges {
  std::span<const FedBrick> went;
  std::span<const FedBrick> came;
};

/// Tells the engine, frame by frame, which bricks to put into its cells and which to forget.
class BrickFeed : public BasicView {
 public:
  /// The engine has room for so many bricks, from 1 to 32,767.
  BrickFeed(const Volume& volume, std::size_t cells);

  /// `wanted` has the bricks that this frame would draw, whether it has them or not. Their priorities are
  /// ignored: coarser ones come first. It waits for nothing. The lists are good until `end_frame`.
  FeedChanges begin_frame(std::span<const BrickRequest> wanted);

  /// The voxels of a brick that came in this frame, as `Lease::data` and `Lease::copy_to_host` give them.
  const void* data(const FedBrick& brick) const;
  void copy_to_host(const FedBrick& brick, std::span<std::byte> out) const;

  /// The slots of those that came go back once the work now in `stream` has finished.
  void end_frame(CudaStream stream = nullptr);
};

}  // namespace brickcache
