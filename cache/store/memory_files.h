// The files of a volume that live in memory, as in /dev/shm, where a write may leave no trace in their times.
//
// They are told apart in one of two ways:
// - By content, if they are small or may have a writer. An open hashes them, and a read checks what it used.
// - By watching, otherwise. A read checks that no writer is there, and the daemon hears of any that was.
#pragma once

#include <map>
#include <optional>

#include "cache/store/mapped_writes.h"

namespace brickcache {

class MemoryFiles {
 public:
  void add(const std::string& path, std::uint64_t bytes);

  /// False if watching will do.
  bool need_hashing() const;
  bool empty() const { return files_.empty(); }

  /// Returns a hash of them all.
  std::string hash();
  bool hashed(const std::string& path) const;

  /// Their paths or, if they are many, those of their folders. None if they were hashed.
  std::vector<std::string> to_watch() const;

  void touch(const std::string& path, std::uint64_t offset, std::uint64_t bytes);

  /// Of a hashed file, it checks what was touched since the last call.
  bool is_unchanged(const std::string& path);

 private:
  struct File {
    std::optional<ContentHashes> content;
    std::vector<std::uint64_t> touched;
  };

  std::map<std::string, File> files_;
  std::uint64_t bytes_ = 0;
};

}  // namespace brickcache
