#include "cache/model/memory_plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "cache/model/level_layout.h"
#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::uint64_t kPageBytes = 64 * kKiB;      // A multiple of every page size in use.
constexpr std::uint64_t kSegmentBytes = 512 * kMiB;  // Pinned in one call.
constexpr std::uint64_t kMinHostBytes = 16 * kMiB;   // Its decoding share holds any grouped tile.
constexpr std::uint64_t kReaderBytes = 4 * kMiB;     // A reader's heap, without the chunk in hand.
constexpr std::uint64_t kSlotRecordBytes = 160;      // A slot's record, index entry and lease.
constexpr std::uint64_t kRequestBytes = 400;         // A request, its load and its answer.
constexpr std::uint64_t kMinTileBytes = 32 * kKiB;
constexpr std::uint64_t kTileRecordBytes = 512;  // With its nodes in the indices.
constexpr std::uint64_t kChunkShare = 3;
constexpr std::uint64_t kMinSlabs = 2;
constexpr std::uint64_t kMinDecodeBytes = 16 * kMiB;
constexpr std::uint64_t kMinUsualDecodeBytes = 512 * kMiB;
constexpr std::uint64_t kMaxUsualDecodeBytes = 4 * kGiB;

// A reader needs up to two private copies of the chunk in hand. Those (2/24) and the readers' own heaps
// (1/24) together take an eighth of the host budget.
constexpr std::uint64_t kDecodingShare = 24;

std::uint64_t cube(std::int64_t edge) {
  return static_cast<std::uint64_t>(edge * edge * edge);
}

std::uint64_t slot_table_bytes(const SlotPlan& slots) {
  return slots.capacity(1) * kSlotRecordBytes;
}

/// Unless it is chosen, an eighth of the budget. Less than the least would be slower than the CPU.
void plan_decoding(MemoryPlan& plan, std::uint64_t budget) {
  const std::uint64_t usual = std::min(budget / 8, kMaxUsualDecodeBytes);
  const std::uint64_t bytes =
      plan.budgets.decode_bytes.value_or(plan.budgets.has_gpu && usual >= kMinUsualDecodeBytes ? usual : 0);
  if (bytes == 0) return;
  const std::uint64_t most =
      budget - std::min(budget, kLanes * plan.staging_bytes + plan.slots.slab_offset(kMinSlabs));
  if (bytes < kMinDecodeBytes || bytes > most) {
    throw Error(
        ErrorCode::over_limit,
        fmt::format("--decode-memory must be 0 or at least {}, and this --gpu-memory leaves {} for it",
                    size_argument(kMinDecodeBytes), size_text(most)));
  }
  const std::uint64_t rest = bytes - kAllLanes * kOrderBytes;
  plan.work_bytes = round_down(rest / 8 * 3 / kDecodeLanes, kAlignmentBytes);
  plan.device_tiles.segment_bytes = round_down(rest - kDecodeLanes * plan.work_bytes, kAlignmentBytes);
}

void plan_device(MemoryPlan& plan) {
  const std::uint64_t budget = round_down(plan.budgets.gpu_bytes, plan.budgets.gpu_page_bytes);
  SlotPlan& slots = plan.slots;
  slots.unit_bytes = round_up(plan.brick.voxels(), kAlignmentBytes);
  slots.max_width = 8;
  while (slots.max_width > 0 && gpu_budget_for(plan, slots.max_width) > budget) slots.max_width /= 2;
  if (slots.max_width == 0) {
    throw Error(ErrorCode::over_limit, fmt::format("bricks of {} need --gpu-memory {} or more",
                                                   plan.brick.size, size_argument(gpu_budget_for(plan, 1))));
  }

  // Staging is an eighth of the budget at most, and no more than full blocks of 32-bit voxels need. It
  // is of no use if it cannot hold a block of eight bricks.
  const std::uint64_t full_block = 4 * cube(kMaxBlockEdge + 2 * plan.brick.ghost);
  const std::uint64_t staging =
      std::min(round_down(budget / 8 / kLanes, kAlignmentBytes), round_up(full_block, kAlignmentBytes));
  const bool useful =
      2 * plan.brick.size <= kMaxBlockEdge && staging >= cube(2 * plan.brick.size + 2 * plan.brick.ghost);
  plan.staging_bytes = useful ? staging : 0;
  plan_decoding(plan, budget);
  slots.slabs = (budget - plan.order_offset(kAllLanes)) / slots.slab_bytes();
  plan.device_tiles.offset = plan.staging_offset(kLanes);

  const std::uint64_t slab_bytes = slots.slabs * slots.slab_bytes();
  plan.quota_bytes = std::min(plan.budgets.quota_bytes.value_or(slab_bytes / 2), slab_bytes);
  if (plan.quota_bytes < slots.slab_bytes()) {
    throw Error(ErrorCode::over_limit,
                fmt::format("--quota must hold one brick of the widest type: give {} or more",
                            size_argument(slots.slab_bytes())));
  }
}

void plan_host(MemoryPlan& plan) {
  const std::uint64_t budget = plan.budgets.host_bytes;
  const std::uint64_t least = std::max(kMinHostBytes, host_budget_for_block(plan, plan.slots.unit_bytes));
  if (budget < least) {
    throw Error(ErrorCode::over_limit,
                fmt::format("bricks of {} with --gpu-memory {} need --host-memory {} or more",
                            plan.brick.size, size_argument(plan.budgets.gpu_bytes), size_argument(least)));
  }
  plan.decoding_bytes = std::min(budget / kDecodingShare, kMaxChunkBytes);
  // More than one for each core would only push each other's chunks out of its cache.
  plan.readers = std::clamp<std::size_t>(2 * plan.decoding_bytes / kReaderBytes, 1, plan.budgets.cores);
  // What the readers' heaps leave of their share.
  const std::uint64_t heap_bytes = plan.readers * kReaderBytes;
  const std::uint64_t spare = plan.decoding_bytes - std::min(plan.decoding_bytes, heap_bytes);
  plan.max_queued_bricks = std::max<std::size_t>(spare / kRequestBytes, kMaxQueuedBricks + kMaxBatchBricks);
  plan.max_zero_nodes = std::clamp<std::size_t>(budget / (16 * kKiB), 4096, 1 << 20);

  plan.packed_record_bytes = budget / 64;
  plan.min_tile_bytes = kMinTileBytes;
  // In a small budget, the readers' heaps may take as much again from the passage.
  const std::uint64_t more_heap_bytes =
      plan.readers > 1 ? heap_bytes - std::min(heap_bytes, plan.decoding_bytes) : 0;
  const std::uint64_t tile_bytes = round_down(budget / 16 * 3 - more_heap_bytes, kPageBytes);
  const std::uint64_t block_bytes = budget - tile_bytes - more_heap_bytes - 3 * plan.decoding_bytes -
                                    plan.packed_record_bytes - budget / kMinTileBytes * kTileRecordBytes -
                                    slot_table_bytes(plan.slots);
  plan.pool.segments = round_up(block_bytes, kSegmentBytes) / kSegmentBytes;
  plan.pool.segment_bytes = round_down(block_bytes / plan.pool.segments, kPageBytes);
  plan.passage = {plan.pool.bytes(), tile_bytes, 1};
}

}  // namespace

std::uint64_t MemoryPlan::device_bytes() const {
  return round_up(order_offset(kAllLanes), budgets.gpu_page_bytes);
}

std::uint64_t MemoryPlan::max_chunk_bytes() const {
  return std::max(decoding_bytes,
                  std::min({budgets.host_bytes / kChunkShare, large_job_bytes(), kMaxChunkBytes}));
}

MemoryPlan plan_memory(BrickFormat brick, const Budgets& budgets) {
  MemoryPlan plan;
  plan.brick = brick;
  plan.budgets = budgets;
  plan_device(plan);
  plan_host(plan);
  return plan;
}

std::uint64_t gpu_budget_for(const MemoryPlan& plan, std::size_t width) {
  const SlotPlan smallest{plan.slots.unit_bytes, width, kMinSlabs};
  return round_up(smallest.pool_bytes(), plan.budgets.gpu_page_bytes);
}

std::uint64_t host_budget_for_block(const MemoryPlan& plan, std::uint64_t block_bytes) {
  // Blocks and the slot table share 42/64 of the budget.
  return (block_bytes + slot_table_bytes(plan.slots) + kPageBytes) * 64 / 42;
}

std::uint64_t host_budget_for_chunk(const MemoryPlan& plan, std::uint64_t chunk_bytes) {
  return std::max(kChunkShare * chunk_bytes,
                  host_budget_for_block(
                      plan, std::max(chunk_bytes / 4 * 5, chunk_bytes + plan.slots.slab_bytes()) + kMiB));
}

}  // namespace brickcache
