// The tiles and blocks that clients are copying from.
//
// Invariants:
// - A loan holds its memory until it is returned or its term ends. After that only the seal guards the
//   client's copy. So a client that is stopped keeps nobody waiting for longer than a term.
// - A client is charged for a loan until it returns it, so one that is stopped soon gets no more.
#pragma once

#include <map>
#include <span>

#include "cache/policy/tiers/device_tier.h"
#include "cache/policy/tiers/host_tier.h"

namespace brickcache {

inline constexpr std::chrono::seconds kLoanTerm{1};

class Loans {
 public:
  enum class Kind : std::uint8_t { tile, block, device_tile };

  struct Loan {
    ClientId client{};
    SharedLevel level;
    VoxelBox cell;  ///< A tile, or the core of a brick in its block.
    Kind kind = Kind::tile;

    /// A tile on the device takes none of the host pool, but there must be an end to their records too.
    std::uint64_t charge_bytes() const {
      return level->layout.charge_for(cell) / (kind == Kind::device_tile ? 16 : 1);
    }
  };

  Loans(const MemoryPlan& plan, HostTier& host, DeviceTier& device)
      : limit_bytes_(plan.pool.bytes() / 4), host_(host), device_(device) {}

  // A client is also charged for what is being read for it.
  // Its `reserve` is as large again.
  bool has_room(ClientId client, std::uint64_t bytes, bool reserve) const;
  void charge(ClientId client, std::uint64_t bytes) { charged_bytes_[client] += bytes; }
  void refund(ClientId client, std::uint64_t bytes) { charged_bytes_.at(client) -= bytes; }
  std::uint64_t charged_bytes(ClientId client) const;

  /// Takes over the hold on the tile, or the pin on the block.
  LoanId lend(Loan loan, TimePoint now);

  /// Ends such a hold that no loan takes over.
  void let_go(const Loan& loan);

  /// Passes over ids that are not this client's loans.
  void take_back(ClientId client, std::span<const std::uint64_t> ids);
  void remove_client(ClientId client);

  void end_due_terms(TimePoint now);
  std::optional<TimePoint> next_deadline() const;

  struct Totals {
    std::size_t held_tiles = 0;
    std::size_t held_device_tiles = 0;
    std::map<ClientId, std::uint64_t> bytes;
  };
  Totals totals() const;
  std::size_t size() const { return loans_.size(); }

 private:
  struct Entry : Loan {
    TimePoint due;
  };
  using Entries = std::map<LoanId, Entry>;

  Entries::iterator end(Entries::iterator entry);

  std::uint64_t limit_bytes_;
  HostTier& host_;
  DeviceTier& device_;
  Entries loans_;         // Oldest first.
  LoanId first_held_{1};  // The terms of those before it have ended.
  std::uint64_t last_id_ = 0;
  std::map<ClientId, std::uint64_t> charged_bytes_;
};

}  // namespace brickcache
