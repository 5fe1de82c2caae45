// How the two budgets are spent. docs/architecture.md gives the shares.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "proto/byte_size.h"
#include "proto/request.h"

namespace brickcache {

/// Uploads in flight. Each has a lane: a thread, a stream and a staging buffer.
inline constexpr std::size_t kLanes = 4;

/// After those come the lanes that decode tiles, each with a work area, and one that measures bricks.
inline constexpr std::size_t kDecodeLanes = 4;
inline constexpr std::size_t kMeasuringLane = kLanes + kDecodeLanes;
inline constexpr std::size_t kAllLanes = kMeasuringLane + 1;

/// On the device, for what each lane tells its kernels.
inline constexpr std::uint64_t kOrderBytes = 256 * kKiB;

/// Slots and extents start at multiples of this.
inline constexpr std::uint64_t kAlignmentBytes = 256;

/// Decoded. Whatever the budget, no larger chunk is read.
inline constexpr std::uint64_t kMaxChunkBytes = std::uint64_t{1} << 30;

inline constexpr std::uint64_t kMinBlocksInPool = 8;

/// The slot pool: the zero slot, then one home slot for each voxel width, then the slabs.
struct SlotPlan {
  std::uint64_t unit_bytes = 0;  ///< A slot for voxels of one byte.
  std::size_t max_width = 0;     ///< The widest voxel that the budget has room for.
  std::uint64_t slabs = 0;

  std::uint64_t slot_bytes(std::size_t width) const { return unit_bytes * width; }
  std::uint64_t slab_bytes() const { return slot_bytes(max_width); }
  std::uint64_t home_offset(std::size_t width) const { return slab_bytes() + slot_bytes(width - 1); }
  std::uint64_t slab_offset(std::uint64_t slab) const {
    return home_offset(2 * max_width) + slab * slab_bytes();
  }
  std::uint64_t pool_bytes() const { return slab_offset(slabs); }
  std::uint64_t capacity(std::size_t width) const { return 1 + slabs * (max_width / width); }
};

/// Part of the host memory that readers share, cut into segments that are pinned one by one.
struct ArenaPlan {
  std::uint64_t offset = 0;
  std::uint64_t segment_bytes = 0;
  std::uint64_t segments = 1;

  std::uint64_t bytes() const { return segment_bytes * segments; }
};

struct Budgets {
  std::uint64_t gpu_bytes = 0;
  std::uint64_t host_bytes = 0;
  std::optional<std::uint64_t> quota_bytes{};  ///< Half the slabs by default.
  std::size_t cores = 1;                       ///< That readers may keep busy.
  std::uint64_t gpu_page_bytes = 1;            ///< The device allocates in multiples of this.
  bool has_gpu = false;
  std::optional<std::uint64_t> decode_bytes{};  ///< Of `gpu_bytes`. Without a GPU, none by default.
};

struct MemoryPlan {
  BrickFormat brick;
  Budgets budgets;
  SlotPlan slots;
  std::uint64_t quota_bytes = 0;
  std::uint64_t staging_bytes = 0;  ///< For each lane. 0 turns the whole-block path off.
  std::uint64_t work_bytes = 0;     ///< For each lane that decodes. 0 leaves all decoding to the CPU.
  ArenaPlan device_tiles;           ///< What those lanes decode into.
  std::uint64_t min_stream_bytes =
      32 * kKiB;      ///< Shorter ones count as this, for the time that a load takes to start.
  ArenaPlan pool;     ///< For blocks, and the tiles that clients read.
  ArenaPlan passage;  ///< For tiles on their way into blocks, which must not wait for room that blocks hold.
  std::uint64_t min_tile_bytes = kAlignmentBytes;  ///< What the smallest takes, which bounds their records.
  std::uint64_t packed_record_bytes = 0;  ///< What is known of the packed tiles, however small they are.
  std::uint64_t decoding_bytes = 0;       ///< Chunks that readers decode in their own heaps at once.
  std::size_t readers = 1;                ///< Jobs in flight for one file.
  std::size_t max_zero_nodes = 0;         ///< Remembered for one level.

  /// In the open batches of all clients.
  std::size_t max_queued_bricks = 2 * kMaxQueuedBricks;

  /// Jobs in flight that derive levels.
  std::size_t derivers() const { return (readers + 1) / 2; }

  /// A chunk past `decoding_bytes` is decoded in the pool. This much of it can be had for that, and still
  /// leave room for any block.
  std::uint64_t large_job_bytes() const {
    return round_down(
        pool.bytes() - std::min(pool.bytes(), std::max(pool.bytes() / kMinBlocksInPool, slots.slab_bytes())),
        kAlignmentBytes);
  }
  std::uint64_t max_chunk_bytes() const;

  /// The arena ends in a table of seals. No two tiles or plain blocks start in the span of one.
  std::uint64_t seal_span_bytes() const { return std::min(min_tile_bytes, slots.unit_bytes); }
  std::uint64_t seals_offset() const { return passage.offset + passage.bytes(); }
  std::uint64_t arena_bytes() const {
    return seals_offset() +
           ((seals_offset() + device_tiles.bytes()) / seal_span_bytes() + 2) * sizeof(std::uint64_t);
  }

  /// In loans and seals, the places of the device's tiles follow those of the host's.
  std::uint64_t first_device_place() const { return round_up(seals_offset(), seal_span_bytes()); }
  std::uint64_t place_of_device_tile(std::uint64_t offset) const {
    return offset - device_tiles.offset + first_device_place();
  }

  /// The lanes' staging buffers follow the slots in the same allocation.
  std::uint64_t staging_offset(std::size_t lane) const { return slots.pool_bytes() + lane * staging_bytes; }

  /// Then come the decoded tiles, the work areas and the orders.
  std::uint64_t work_offset(std::size_t lane) const {
    return staging_offset(kLanes) + device_tiles.bytes() + (lane - kLanes) * work_bytes;
  }
  std::uint64_t order_offset(std::size_t lane) const {
    return work_offset(kMeasuringLane) + (work_bytes > 0 ? lane * kOrderBytes : 0);
  }
  std::uint64_t decode_bytes() const { return order_offset(kAllLanes) - staging_offset(kLanes); }
  std::uint64_t device_bytes() const;
};

/// Throws `over_limit`, naming the option to raise, if a budget is too small to serve any volume.
MemoryPlan plan_memory(BrickFormat brick, const Budgets& budgets);

/// The least `--gpu-memory` that serves voxels of this width.
std::uint64_t gpu_budget_for(const MemoryPlan& plan, std::size_t width);

/// A `--host-memory` that holds this block, or decodes this chunk.
std::uint64_t host_budget_for_block(const MemoryPlan& plan, std::uint64_t block_bytes);
std::uint64_t host_budget_for_chunk(const MemoryPlan& plan, std::uint64_t chunk_bytes);

}  // namespace brickcache
