#include "server/workers/listings.h"

namespace brickcache {

constexpr std::uint64_t kListingRecordBytes = 1024;

void Listings::keep(Fingerprint volume, std::string listing, pid_t reader) {
  const auto [found, is_new] = entries_.try_emplace(volume);
  found->second.readers = {reader};
  if (!is_new) return;
  found->second.message = encode_task({ReaderTask::Adopt{std::move(listing)}, {{}, volume}});
  bytes_ += found->second.message.size() + kListingRecordBytes;
  for (oldest_first_.push_back(volume); bytes_ > limit_bytes_; oldest_first_.pop_front())
    bytes_ -= entries_.extract(oldest_first_.front()).mapped().message.size() + kListingRecordBytes;
}

const Frame* Listings::message_for(Fingerprint volume, pid_t reader) {
  const auto found = entries_.find(volume);
  return found != entries_.end() && found->second.readers.insert(reader).second ? &found->second.message
                                                                                : nullptr;
}

}  // namespace brickcache
