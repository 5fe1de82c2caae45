// Why a brick or a tile is wanted, and what each purpose allows.
#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <optional>

#include "cache/model/keys.h"
#include "proto/value_range.h"

namespace brickcache {

enum class Purpose : std::uint8_t {
  lease,

  preload_to_slots,
  promote,  ///< A preload into slots that nobody else has a use for.
  preload_to_host,
  derive,
  read_block,  ///< A client copies the brick out of its block.
  read_tile,
};

struct Allowances {
  bool needs_slot = false;
  bool leases = false;
  bool keeps_block = false;  ///< The block is pinned when the brick arrives, unless that is zero.
  bool borrows = false;      ///< The answer is a loan of host memory.
  bool scans = false;        ///< In bulk, it must not push out what others are using.
};

constexpr Allowances allowances_of(Purpose purpose) {
  constexpr std::array<Allowances, 7> kTable{{
      {.needs_slot = true, .leases = true},
      {.needs_slot = true, .scans = true},
      {.needs_slot = true, .scans = true},
      {.scans = true},
      {.keeps_block = true, .scans = true},
      {.keeps_block = true, .borrows = true, .scans = true},
      {.borrows = true, .scans = true},
  }};
  return kTable.at(static_cast<std::size_t>(purpose));
}

/// How a brick is wanted by all who want it. Each flag holds only if it does for every one of them.
struct Manner {
  Urgency urgency;
  bool bulk = true;               ///< It is reported together with the other wanted bricks of its block.
  bool scan = true;               ///< It is passed over once.
  bool stocking = true;           ///< It is a preload to the host, which may leave its tiles packed.
  bool for_slot = true;           ///< It is on its way to a slot, and needs no block.
  bool promotion = true;          ///< Its voxels are on the host as tiles, so its block is not kept.
  std::uint64_t batch_bytes = 0;  ///< That the largest of their batches may have under way.

  static Manner of(Purpose purpose, bool bulk, Urgency urgency) {
    const Allowances allowed = allowances_of(purpose);
    return {urgency,
            bulk,
            bulk && allowed.scans,
            purpose == Purpose::preload_to_host && urgency.priority <= kPreloadPriority,
            allowed.needs_slot,
            purpose == Purpose::promote};
  }

  void merge(const Manner& other) {
    urgency = std::min(urgency, other.urgency);
    bulk = bulk && other.bulk;
    scan = scan && other.scan;
    stocking = stocking && other.stocking;
    for_slot = for_slot && other.for_slot;
    promotion = promotion && other.promotion;
    batch_bytes = std::max(batch_bytes, other.batch_bytes);
  }
};

/// The base of whatever waits for a brick or a tile. It is linked while it waits, and must not move then.
struct Waiter : boost::intrusive::list_base_hook<> {
  NodeKey key;
  Purpose purpose = Purpose::lease;
  std::optional<ValueRange> visible;  ///< A brick with no value in this takes no slot.

  bool needs_slot() const { return allowances_of(purpose).needs_slot; }
  bool keeps_block() const { return allowances_of(purpose).keeps_block; }
};

}  // namespace brickcache
