#include "cache/policy/loans.h"

namespace brickcache {

std::uint64_t Loans::charged_bytes(ClientId client) const {
  const auto found = charged_bytes_.find(client);
  return found == charged_bytes_.end() ? 0 : found->second;
}

bool Loans::has_room(ClientId client, std::uint64_t bytes, bool reserve) const {
  const std::uint64_t charged = charged_bytes(client);
  return charged == 0 || charged + bytes <= limit_bytes_ * (reserve ? 2 : 1);
}

LoanId Loans::lend(Loan loan, TimePoint now) {
  charge(loan.client, loan.charge_bytes());
  return loans_.emplace_hint(loans_.end(), LoanId{++last_id_}, Entry{std::move(loan), now + kLoanTerm})
      ->first;
}

void Loans::let_go(const Loan& loan) {
  if (loan.kind == Kind::device_tile) {
    device_.take_back({loan.level->id, loan.cell});
  } else if (loan.kind == Kind::block) {
    host_.blocks.unpin(*loan.level, NodeId::of_brick(loan.level->layout.brick().covering(loan.cell).lo));
  } else {
    host_.tiles.let_go(loan.level->id, loan.cell);
  }
}

Loans::Entries::iterator Loans::end(Entries::iterator entry) {
  const Loan& loan = entry->second;
  if (entry->first >= first_held_) let_go(loan);
  refund(loan.client, loan.charge_bytes());
  return loans_.erase(entry);
}

void Loans::take_back(ClientId client, std::span<const std::uint64_t> ids) {
  for (const std::uint64_t id : ids) {
    if (const auto found = loans_.find(LoanId{id}); found != loans_.end() && found->second.client == client)
      end(found);
  }
}

void Loans::remove_client(ClientId client) {
  for (auto each = loans_.begin(); each != loans_.end();)
    each = each->second.client == client ? end(each) : std::next(each);
  charged_bytes_.erase(client);
}

void Loans::end_due_terms(TimePoint now) {
  for (auto each = loans_.lower_bound(first_held_); each != loans_.end() && each->second.due <= now; ++each) {
    let_go(each->second);
    first_held_ = LoanId{static_cast<std::uint64_t>(each->first) + 1};
  }
}

std::optional<TimePoint> Loans::next_deadline() const {
  const auto first = loans_.lower_bound(first_held_);
  return first == loans_.end() ? std::nullopt : std::optional(first->second.due);
}

Loans::Totals Loans::totals() const {
  Totals totals;
  for (const auto& [id, loan] : loans_) {
    totals.held_tiles += id >= first_held_ && loan.kind == Kind::tile ? 1 : 0;
    totals.held_device_tiles += id >= first_held_ && loan.kind == Kind::device_tile ? 1 : 0;
    totals.bytes[loan.client] += loan.charge_bytes();
  }
  return totals;
}

}  // namespace brickcache
