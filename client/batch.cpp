#include <fmt/format.h>

#include <algorithm>

#include "client/brickcache.h"
#include "client/interrupt_check.h"
#include "client/link/daemon_link.h"
#include "proto/octree.h"

namespace brickcache {

using std::chrono::steady_clock;

struct Batch::State {
  std::shared_ptr<DaemonLink> link;
  DaemonLink::Inbox inbox;
  std::size_t brick_bytes;
  bool leases;
  std::vector<BrickCoord> bricks{};
  std::vector<bool> answered{};
  std::size_t open = 0;

  BrickResult& answer(std::size_t index, std::vector<BrickResult>& results) {
    if (index >= answered.size() || answered[index]) {
      throw Error(ErrorCode::protocol, "the daemon answered a request that was not open");
    }
    answered[index] = true;
    --open;
    return results.emplace_back(BrickResult{index});
  }
};

std::vector<BrickRequest> requests_for(const BrickBox& bricks, std::uint16_t level, Priority priority) {
  std::vector<BrickRequest> requests;
  requests.reserve(static_cast<std::size_t>(bricks.count()));
  bricks.for_each([&](BrickCoord at) { requests.push_back({at, level, priority}); });
  return requests;
}

Batch::Batch(std::shared_ptr<DaemonLink> link, std::uint64_t volume, std::size_t width,
             std::span<const BrickRequest> requests, Target target, Terms terms,
             const BatchOptions& options) {
  if (requests.size() > kMaxBatchBricks) {
    throw Error(ErrorCode::over_limit, fmt::format("a batch of {} bricks is past the limit of {}",
                                                   requests.size(), kMaxBatchBricks));
  }
  DaemonLink& daemon = *link;
  // NOLINTNEXTLINE(modernize-make-unique): an inbox cannot be moved into place.
  state_.reset(new State{std::move(link), DaemonLink::Inbox(daemon), daemon.daemon().brick.voxels() * width,
                         target == Target::lease});
  wire::AcquireT message;
  message.volume = volume;
  message.target = static_cast<std::uint8_t>(target);
  message.bulk = options.bulk;
  message.wait_for_slots = options.wait_for_slots;
  message.all_or_nothing = terms == Terms::all_or_nothing;

  message.timeout_ms =
      static_cast<std::uint32_t>(std::clamp<std::int64_t>(options.timeout.count(), 0, UINT32_MAX));
  if (options.visible) message.visible = std::make_unique<wire::Range>(to_wire(*options.visible));
  message.wants.reserve(requests.size());
  state_->bricks.reserve(requests.size());
  for (const BrickRequest& request : requests) {
    if (!NodeId::kAllBricks.contains(request.at)) {
      throw Error(ErrorCode::bad_request,
                  fmt::format("there is no brick at {}: each axis counts from 0 to {}", to_string(request.at),
                              NodeId::kBricksPerAxis - 1));
    }
    message.wants.emplace_back(NodeId::of_brick(request.at).bits(), request.level, request.priority);
    state_->bricks.push_back(request.at);
  }
  state_->answered.resize(requests.size());
  state_->open = requests.size();
  if (!requests.empty()) daemon.send(encode(state_->inbox.id(), message));
}

Batch::Batch(Batch&& other) noexcept = default;

Batch& Batch::operator=(Batch&& other) noexcept {
  Batch taken(std::move(other));
  state_.swap(taken.state_);
  return *this;
}

// Grants may be on their way. Those that a stalled daemon sends later go back when the socket is next read.
Batch::~Batch() {  // NOLINT(bugprone-exception-escape): `collect` turns every `Error` into a result.
  if (done()) return;
  cancel();
  const InterruptCheck none({});
  const auto deadline = steady_clock::now() + std::chrono::seconds(1);
  while (!done() && steady_clock::now() < deadline) collect(deadline);
}

bool Batch::done() const {
  return !state_ || state_->open == 0;
}

void Batch::cancel(std::span<const std::uint32_t> indices) {
  if (done()) return;
  wire::CancelT message;
  message.indices.assign(indices.begin(), indices.end());
  state_->link->send(encode(state_->inbox.id(), message));
}

std::vector<BrickResult> Batch::wait() {
  return collect(steady_clock::time_point::max());
}

std::vector<BrickResult> Batch::wait_for(std::chrono::milliseconds patience) {
  return collect(steady_clock::now() + std::min<std::chrono::milliseconds>(patience, std::chrono::years(1)));
}

std::vector<BrickResult> Batch::collect(steady_clock::time_point deadline) {
  std::vector<BrickResult> results;
  try {
    while (!done()) {
      const auto payload = state_->inbox.next(results.empty() ? deadline : steady_clock::time_point());
      if (!payload) break;
      take_answers(*payload, results);
    }
  } catch (const Error& error) {
    // The batch was refused as a whole, or the daemon is gone.
    const auto shared = std::make_shared<Error>(error);
    for (std::size_t index = 0; index < state_->answered.size(); ++index) {
      if (!state_->answered[index]) state_->answer(index, results).error = shared;
    }
  }
  return results;
}

void Batch::take_answers(Payload payload, std::vector<BrickResult>& results) {
  const auto answers = DaemonLink::reply_in<wire::AnswersT>(payload);
  if (results.empty()) results.reserve(answers.grants.size());
  for (const wire::Grant& grant : answers.grants) {
    BrickResult& result = state_->answer(grant.index(), results);
    result.zero = grant.zero();
    result.skipped = grant.skipped();
    result.range = from_wire(grant.range());
    if (!state_->leases || result.skipped) continue;
    Lease& lease = result.lease;
    lease.link_ = state_->link;
    lease.id_ = grant.lease();
    lease.offset_ = grant.offset();
    lease.bytes_ = state_->brick_bytes;
    if (!lease.zero()) state_->link->leased_bytes += static_cast<std::int64_t>(lease.bytes_);
    lease.extent_ = state_->link->daemon().brick.extent(state_->bricks[grant.index()]);
  }
  for (const auto& refusal : answers.refusals) {
    const auto error = std::make_shared<Error>(from_wire(*refusal->failure));
    for (const std::uint32_t index : refusal->indices) state_->answer(index, results).error = error;
  }
}

}  // namespace brickcache
