#include "client/reading/promoter.h"

#include "proto/octree.h"
#include "proto/sweep.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxCountedBricks = 1 << 17;

// Far below a client's limits, which its other requests count against too.
constexpr std::size_t kMaxOpenPromotions = 16384;
constexpr std::size_t kMaxOpenRequests = 64;

}  // namespace

std::size_t Promoter::take_answers() {
  std::size_t open = 0;
  requests_.remove_if([&](Request& request) {
    try {
      while (const auto payload = request.inbox.take()) {
        const auto answers = DaemonLink::reply_in<wire::AnswersT>(*payload);
        request.open -= answers.grants.size();
        for (const auto& refusal : answers.refusals) request.open -= refusal->indices.size();
      }
    } catch (const Error&) {
      return true;  // The reads themselves meet whatever is wrong.
    }
    open += request.open;
    return request.open == 0;
  });
  return open;
}

void Promoter::note(HostArena::Source source, std::span<const Sent> sent) {
  const std::scoped_lock lock(mutex_);
  const std::size_t open = take_answers();
  const std::size_t room = requests_.size() < kMaxOpenRequests ? kMaxOpenPromotions - open : 0;
  const auto slot_voxels = static_cast<std::int64_t>(link_.daemon().brick.voxels());
  wire::AcquireT message;
  for (const auto& [brick, voxels] : sent) {
    if (sent_voxels_.size() == kMaxCountedBricks) sent_voxels_.clear();
    const Key key{source.volume << 8 | source.level, NodeId::of_brick(brick).bits()};
    const std::int64_t in_all = sent_voxels_[key] += voxels;
    if (in_all <= slot_voxels || message.wants.size() == room) continue;
    sent_voxels_.erase(key);
    message.wants.emplace_back(key.node, source.level, kPrefetchPriority);
  }
  if (message.wants.empty()) return;
  message.volume = source.volume;
  message.target = static_cast<std::uint8_t>(Target::gpu);
  message.bulk = message.opportunistic = true;
  message.timeout_ms = static_cast<std::uint32_t>(patience_for(0).count());
  Request& request = requests_.emplace_back(link_);
  request.open = message.wants.size();
  link_.send(encode(request.inbox.id(), message));
}

}  // namespace brickcache
