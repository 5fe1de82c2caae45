// Out-of-core rendering in one header and two calls a frame. docs/rendering.md is the guide.
//
//   const DeviceView frame = view.begin_frame(stream);
//   my_kernel<<<grid, block, 0, stream>>>(frame);
//   view.end_frame(stream);
#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "brickcache.h"
#include "device_view.h"

namespace brickcache {

/// Of the last frame that has finished on the GPU.
struct ViewStatus {
  std::uint64_t frame = 0;  ///< Counted from 1; 0 until one has finished.
  bool complete = false;    ///< It had every brick that it wanted, at the level that it wanted.
  std::size_t missing_bricks = 0;
  float coarsening =
      1;  ///< Above 1, footprints were taken as that much wider to fit the quota, or the atlas.
  std::size_t leased_bricks = 0;       ///< Or those in its atlas.
  std::shared_ptr<const Error> error;  ///< Why a missing brick does not come. It is tried again now and then.
};

class Pager;

/// A volume as one renderer sees it: the bricks that its frames use. A client's views share its quota
/// equally. Use each from one thread at a time.
///
/// The daemon's bricks must have a ghost layer. While a view exists, the client counts as interactive. If the
/// GPU fails in the middle of an update, the view throws that error from then on: make a new one.
class BasicView {
 public:
  /// Bricks with no value in this range are `empty` to kernels, and take no slot. With none, which is the
  /// default, nothing is skipped.
  void set_visible(std::optional<ValueRange> values);

  ViewStatus status();

  /// For a renderer that only wants complete pictures: true once all that was asked for has come.
  bool wait_for_bricks(std::chrono::milliseconds patience);

  /// Brings these bricks into the cache after all that is visible, and in place of the last prefetch.
  void prefetch(std::span<const BrickRequest> bricks);

 protected:
  explicit BasicView(std::unique_ptr<Pager> pager);
  BasicView(BasicView&& other) noexcept;
  BasicView& operator=(BasicView&& other) noexcept;
  ~BasicView();

  std::unique_ptr<Pager> pager_;
};

struct ViewOptions {
  /// With more than 0, bricks are copied into a texture of at most this size, and the texture unit filters
  /// them. They then hold no slots. It has no effect on the host back end, or on voxels of 64 bits or 32-bit
  /// integers.
  std::uint64_t atlas_bytes = 0;
};

/// For CUDA kernels and CPU threads. Its page table is in the client's own memory.
class View : public BasicView {
 public:
  explicit View(const Volume& volume, const ViewOptions& options = {});

  /// Asks for what earlier frames missed, gives back what they left unused, and updates the page table on
  /// `stream`. It waits for nothing. On the host back end the stream is ignored.
  DeviceView begin_frame(CudaStream stream = nullptr);

  /// Call it when the frame's kernels are in the same stream; on the host, when its threads have finished.
  void end_frame(CudaStream stream = nullptr);
};

}  // namespace brickcache
