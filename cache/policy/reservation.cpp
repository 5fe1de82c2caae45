#include "cache/policy/reservation.h"

namespace brickcache {
namespace {

// A look goes through all leases.
constexpr std::chrono::milliseconds kBetweenLooks{50};

}  // namespace

bool Reservation::only_overtakers_hinder(const Claim& claim) const {
  std::uint64_t widths = 0;
  for (const auto& [slot, leases] : leases_.counts_from(claim.first_overtaker.value_or(0)))
    widths += leases == slots_.holds(slot) ? slots_.width(slot) : 0;
  return slots_.available(claim.width) + widths / claim.width >= claim.slots;
}

void Reservation::note_waiting(Claim& claim, TimePoint now) {
  if (now < claim.next_look) return;
  claim.next_look = now + kBetweenLooks;
  if (!claim.first_overtaker) {
    claim.first_overtaker = leases_.granted();
  } else if (holder_ == nullptr && only_overtakers_hinder(claim)) {
    holder_ = &claim;
    until_ = now + claim.term;
  }
}

void Reservation::withdraw(const Claim& claim) {
  if (holder_ == &claim) holder_ = nullptr;
}

bool Reservation::end_if_due(TimePoint now) {
  if (holder_ == nullptr || now < until_) return false;
  holder_->first_overtaker = leases_.granted();
  holder_->next_look = now + holder_->term;
  holder_->term *= 2;
  holder_ = nullptr;
  return true;
}

std::optional<TimePoint> Reservation::deadline() const {
  return holder_ == nullptr ? std::nullopt : std::optional(until_);
}

std::uint64_t Reservation::kept_from(const Claim& other) const {
  if (holder_ == nullptr || holder_ == &other || other.priority > holder_->priority) return 0;
  return (holder_->slots * holder_->width + other.width - 1) / other.width;
}

}  // namespace brickcache
