// Sends packed tiles across the link, and runs the kernels of tile_kernels.cu.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "cache/backend/orders.h"
#include "util/cuda/driver.h"

namespace brickcache {

/// Its calls need the device's context to be current. Lanes may call at once.
class GpuDecoder {
 public:
  struct Lane {
    std::size_t index = 0;
    CUstream stream = nullptr;
    std::function<void()> finish;  ///< Waits for the stream.
  };

  GpuDecoder(const CudaDevice& cuda, const MemoryPlan& plan, CUdeviceptr pool,
             std::span<const std::byte> arena);

  // These return when the GPU has finished.
  std::vector<bool> decode(const DecodeJob& job, const Lane& lane) const;
  std::vector<BrickValues> measure(std::span<const TiledBrick> bricks, const Lane& lane) const;
  void cut(std::span<const TiledBrick> bricks, std::size_t width, const Lane& lane) const;

 private:
  /// Pinned memory of a lane's own: for the orders that go up, and for what the kernels write back.
  std::byte* orders_of(const Lane& lane) const {
    return static_cast<std::byte*>(pinned_.get()) + 2 * lane.index * kOrderBytes;
  }
  std::byte* results_of(const Lane& lane) const { return orders_of(lane) + kOrderBytes; }

  void send_tiles(const DecodeJob& job, std::span<const warp::TileOrder> orders, const Lane& lane) const;
  CUdeviceptr send_orders(std::size_t bytes, const Lane& lane) const;

  /// Runs the kernel on as many of the bricks as the lane has room for, and returns how many.
  std::size_t run_on_bricks(CUfunction kernel, std::span<const TiledBrick> bricks, const Lane& lane) const;
  void launch(CUfunction kernel, std::array<std::size_t, 2> grid, unsigned threads,
              std::vector<void*> arguments, const Lane& lane) const;

  const CudaDevice& cuda_;
  MemoryPlan plan_;
  std::uint8_t* pool_;
  std::span<const std::byte> arena_;
  std::size_t brick_parts_;
  Handle<CUmodule> module_;
  Handle<void*> pinned_;
  std::vector<std::pair<std::uint32_t, CUfunction>> decoders_;  // With the kinds of stream that each takes.
  std::vector<CUfunction> unshufflers_;                         // By width.
  std::vector<CUfunction> cutters_;
  std::vector<CUfunction> measurers_;  // By type.
};

}  // namespace brickcache
