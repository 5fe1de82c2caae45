// The listings of the volumes that were opened last, for readers that have yet to open them.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <set>

#include "cache/reader/protocol.h"

namespace brickcache {

class Listings {
 public:
  explicit Listings(std::uint64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  /// `reader` has made it.
  void keep(Fingerprint volume, std::string listing, pid_t reader);

  /// The message that gives it to the reader. Null if there is none, or the reader has had it. One that has
  /// closed the volume since lists it again by itself.
  const Frame* message_for(Fingerprint volume, pid_t reader);

 private:
  struct Entry {
    Frame message;
    std::set<pid_t> readers;
  };

  std::uint64_t limit_bytes_;
  std::uint64_t bytes_ = 0;
  std::map<Fingerprint, Entry> entries_;
  std::deque<Fingerprint> oldest_first_;
};

}  // namespace brickcache
