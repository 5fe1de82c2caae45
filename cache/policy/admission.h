// Decides when a queued request may start.
#pragma once

#include "cache/policy/courier.h"

namespace brickcache {

class Admission {
 public:
  Admission(PolicyParts& parts, Courier& courier) : parts_(parts), courier_(courier) {}

  /// A large batch enters in parts, one in each turn, so that its first jobs start at once and others'
  /// messages are heard.
  void begin_turn();

  /// True if more could start, but for the end of the turn.
  bool end_turn();
  /// True if the turn has ended with requests left that could start.
  bool has_more() const { return more_; }

  /// Goes once through the line of batches.
  void admit();

  /// Says what the batch has waited for.
  SharedError timeout_error(const OpenBatch& batch) const;

 private:
  using State = Request::State;

  void admit_in_order(OpenBatch& batch);
  void admit_whole(OpenBatch& batch);

  void admit_promotions(OpenBatch& batch);
  void admit_reads(OpenBatch& batch);
  void start(Request& request) { loads_left_ -= courier_.start(request) ? 1 : 0; }
  bool turn_is_over();
  static std::size_t end_of_run(const OpenBatch& batch, std::size_t first);
  bool claim_quota(const Request& first, std::uint64_t bytes) const;
  bool has_room(const OpenBatch& batch) const;
  bool is_kept_out(const Request& request) const;
  bool is_stalled(const OpenBatch& batch) const;

  PolicyParts& parts_;
  Courier& courier_;
  std::array<std::uint64_t, kWidthClasses> stalled_leases_{};  // That are loading, as this round began.
  std::uint64_t first_new_arrival_ = 0;                        // Batches from here on are new to this turn.
  std::int64_t loads_left_ = 0;
  bool more_ = false;
};

}  // namespace brickcache
