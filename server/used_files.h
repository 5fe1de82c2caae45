// The files that have been read, of a volume with too many to look at when it is opened. What is cached of it
// stays good for as long as all of these are as they were.
#pragma once

#include <unordered_map>

#include "cache/source/reader_protocol.h"

namespace brickcache {

class UsedFiles {
 public:
  /// Fails the outcome if one of its files was another when it was first read.
  void note(ReaderOutcome& outcome, const std::string& volume_name);

  /// False if there were too many to remember, or one is known to have changed.
  bool can_be_checked() const { return checkable_; }

  /// In lots that a reader can check in good time.
  std::vector<std::vector<UsedFile>> lots() const;

 private:
  std::unordered_map<std::string, Stamp> stamps_;
  bool checkable_ = true;
};

/// What readers open for a level. The policy only passes it on.
struct LevelSource {
  SourceRef ref;
  VoxelType type;
  double missing_value = 0;
  std::uint16_t stored_index = 0;
  std::int64_t as_of_ns = 0;
  std::shared_ptr<UsedFiles> used;
};

}  // namespace brickcache
