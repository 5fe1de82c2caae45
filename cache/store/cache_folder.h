// Keeps the cache folder within its size, however many readers of however many daemons write to it.
//
// Room is taken before an entry is written. A ledger in the folder says how much is in use. It is only a
// shortcut: when it is missing, damaged, old or used up, the entries are counted afresh.
#pragma once

#include <cstdint>
#include <filesystem>

#include "util/os/descriptor.h"

namespace brickcache {

struct CacheFolder {
  std::filesystem::path path;
  std::uint64_t limit_bytes = UINT64_MAX;
};

std::uint64_t bytes_on_disk(std::uint64_t file_bytes);

/// While it lives, nobody else takes room. Give the new file its length meanwhile, so that others count it.
class CacheLedger {
 public:
  /// `root` has a folder for each volume.
  explicit CacheLedger(std::filesystem::path root);

  /// Deletes, if need be, until so many more bytes fit the limit and half of the disk's room: other volumes
  /// first, by last use, then the finest chunks of the `own` one.
  void take(std::uint64_t bytes, std::uint64_t limit_bytes, const std::filesystem::path& own,
            bool count_afresh);

 private:
  std::filesystem::path root_;
  Descriptor file_;
};

}  // namespace brickcache
