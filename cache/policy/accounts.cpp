#include "cache/policy/accounts.h"

#include <algorithm>

namespace brickcache {

constexpr std::chrono::seconds kPeriod{30};

ClientId Accounts::add() {
  const ClientId id{next_client_++};
  accounts_[id].id = id;
  return id;
}

void Accounts::remove(ClientId id) {
  set_interactive(id, false);
  for (const auto& [lease, slot] : leases_.owned_by(id)) {
    leases_.remove(id, lease);
    slots_.let_go(slot);
  }
  accounts_.erase(id);
}

void Accounts::set_interactive(ClientId id, bool interactive) {
  interactive_ -= std::exchange(at(id).interactive, interactive) ? 1 : 0;
  interactive_ += interactive ? 1 : 0;
}

bool Accounts::claim(Account& account, std::uint64_t bytes, Priority priority, bool stream) const {
  if (bytes == 0) return true;
  Account::Blockage& blockage = account.blockage;
  const bool any_blocked = blockage.round == round_;
  const bool behind = any_blocked && (priority < blockage.priority || (stream && blockage.stream));
  if (!behind && account.charged_bytes + bytes <= quota_bytes_) return true;
  if (!any_blocked) blockage = {round_, priority, false};
  blockage.stream = blockage.stream || stream;
  return false;
}

void Accounts::begin_loading(Account& account, std::size_t width, std::uint64_t bytes) {
  account.charged_bytes += bytes;
  ++account.loading_leases;
  ++loading_leases_[width_class(width)];
}

void Accounts::end_loading(Account& account, std::size_t width, std::uint64_t bytes) {
  account.charged_bytes -= bytes;
  --account.loading_leases;
  --loading_leases_[width_class(width)];
}

LeaseId Accounts::lease(Account& account, SlotId slot, LeaseId next) {
  account.leased_in_period = period_;
  return leases_.add(account.id, {slot, next});
}

std::size_t Accounts::release(ClientId id, std::span<const std::uint64_t> leases) {
  Account& account = at(id);
  std::size_t unknown = 0;
  for (const std::uint64_t lease : leases) {
    auto held = leases_.remove(id, LeaseId{lease});
    unknown += held ? 0 : 1;
    for (; held; held = leases_.remove(id, held->next)) {
      account.charged_bytes -= slots_.bytes(held->slot);
      slots_.let_go(held->slot);
    }
  }
  return unknown;
}

int Accounts::set_time(TimePoint now) {
  const auto periods = std::min<std::int64_t>((now - period_start_) / kPeriod, 2);
  if (periods > 0) period_start_ = now;
  period_ += static_cast<std::uint64_t>(periods);
  return static_cast<int>(periods);
}

bool Accounts::have_working_sets() const {
  return std::ranges::any_of(accounts_, [&](const auto& entry) {
    const Account& account = entry.second;
    return account.charged_bytes > 0 ||
           (account.leased_in_period && *account.leased_in_period + 1 >= period_);
  });
}

}  // namespace brickcache
