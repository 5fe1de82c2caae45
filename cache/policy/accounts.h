// What each client holds of the slots, and what it may still take.
//
// Invariant: a client's leases and the requests admitted towards more never pass its quota.
#pragma once

#include <array>
#include <map>
#include <span>

#include "cache/policy/lease_table.h"
#include "cache/policy/tiers/slot_pool.h"

namespace brickcache {

class Accounts {
 public:
  struct Account {
    ClientId id{};
    std::uint64_t charged_bytes = 0;
    std::size_t loading_leases = 0;
    std::optional<std::uint64_t> leased_in_period;
    bool interactive = false;

    /// In one round of admission, the batches that wait for quota keep others from taking it: those of lower
    /// priority, and a stream also all later streams.
    struct Blockage {
      std::uint64_t round = 0;
      Priority priority = 0;
      bool stream = false;
    } blockage;
  };

  Accounts(std::uint64_t quota_bytes, SlotPool& slots) : quota_bytes_(quota_bytes), slots_(slots) {}

  ClientId add();

  /// Ends its leases.
  void remove(ClientId id);
  Account& at(ClientId id) { return accounts_.at(id); }
  const std::map<ClientId, Account>& all() const { return accounts_; }

  void set_interactive(ClientId id, bool interactive);
  std::size_t interactive() const { return interactive_; }

  void begin_round() { ++round_; }

  /// True if the bytes fit the quota, and no batch that came before in this round waits for it.
  bool claim(Account& account, std::uint64_t bytes, Priority priority, bool stream) const;

  // A lease is charged from the start of its load.
  void begin_loading(Account& account, std::size_t width, std::uint64_t bytes);
  void end_loading(Account& account, std::size_t width, std::uint64_t bytes);
  std::uint64_t loading_leases(std::size_t width) const { return loading_leases_[width_class(width)]; }

  /// For a slot that is held and charged already. Its release ends the `next` lease too.
  LeaseId lease(Account& account, SlotId slot, LeaseId next = LeaseId::none);

  /// Returns how many of the ids were not live leases of this client. Those change nothing.
  std::size_t release(ClientId id, std::span<const std::uint64_t> leases);
  const LeaseTable& leases() const { return leases_; }

  /// Returns how many periods have begun, up to two. A working set is what was used in this one and the last.
  int set_time(TimePoint now);

  /// True if any client holds leases, or lately asked for some.
  bool have_working_sets() const;

 private:
  std::uint64_t quota_bytes_;
  SlotPool& slots_;
  std::map<ClientId, Account> accounts_;
  LeaseTable leases_;
  std::array<std::uint64_t, kWidthClasses> loading_leases_{};
  std::size_t interactive_ = 0;
  std::uint64_t next_client_ = 1;
  std::uint64_t round_ = 0;
  TimePoint period_start_;
  std::uint64_t period_ = 0;
};

}  // namespace brickcache
