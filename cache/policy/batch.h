// A batch as it enters the scheduler, and the answers that leave it.
#pragma once

#include <cstdint>
#include <vector>

#include "cache/model/level.h"

namespace brickcache {

struct BrickWant {
  NodeId node;
  std::uint16_t level = 0;  ///< Into `BatchOrder::levels`.
  Priority priority = kDefaultPriority;
};

struct BatchOrder {
  std::vector<SharedLevel> levels;  ///< Of one volume, and so of one voxel width.
  std::vector<BrickWant> wants;
  Target target = Target::lease;
  bool bulk = false;
  bool all_or_nothing = false;
  TimePoint deadline;
  std::optional<ValueRange> visible{};
  bool wait_for_slots = true;
  std::int64_t as_of_ns = 0;   ///< When its handle was opened. The policy only keeps it.
  TimePoint submitted{};       ///< Likewise.
  bool opportunistic = false;  ///< A preload that takes only spare slots.

  /// To borrow host memory: these boxes of the one level, in place of `wants`. Each lies in one tile of this
  /// shape or, if there is none, in one brick.
  std::vector<VoxelBox> boxes{};
  std::optional<VoxelCoord> tile{};
  bool for_device = false;  ///< Its client can also copy out of tiles on the device.
};

/// The one final answer to a want.
struct Answer {
  std::uint32_t index = 0;  ///< Into `BatchOrder::wants`.
  bool zero = false;
  bool skipped = false;
  ValueRange range = ValueRange::all();
  LeaseId lease = LeaseId::none;
  std::uint64_t offset = kZeroSlotOffset;
  SharedError error{};

  /// For a borrowed box. If that is `skipped`, it is to be borrowed from blocks.
  struct Loan {
    LoanId id = LoanId::none;
    std::uint64_t seal = 0;
    VoxelBox array{};      ///< The voxels that lie at `offset`.
    bool damaged = false;  ///< Outside the box.
  };
  std::optional<Loan> loan{};
};

struct Reply {
  ClientId client{};
  BatchId batch{};
  std::vector<Answer> answers;
  TimePoint submitted;
};

}  // namespace brickcache
