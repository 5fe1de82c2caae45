// The files that have been read, of a volume with too many to look at when it is opened. What is cached of it
// stays good for as long as all of these are as they were, and those that are watched have had no writer.
#pragma once

#include <deque>
#include <functional>
#include <set>
#include <unordered_map>

#include "cache/reader/protocol.h"
#include "server/catalog/write_watcher.h"

namespace brickcache {

class UsedFiles {
 public:
  /// Returns the read's number, for `end_read`.
  std::uint64_t begin_read() { return *reads_.insert(reads_.end(), next_read_++); }

  /// Fails the outcome if one of its files was another when it was first read.
  void note(ReaderOutcome& outcome, const std::string& volume_path);
  void end_read(std::uint64_t read);

  /// A read that is under way may have the files as they were, and has not named them yet.
  void after_present_reads(std::function<void()> then);

  /// A handle that was opened before this must not see what is cached.
  std::int64_t newest_ns() const { return newest_ns_; }

  /// False if there were too many to remember, or one is known to have changed.
  bool can_be_checked() const { return checkable_ && !was_written(); }

  /// Some that were read before. If they have changed, the rest may have been replaced with them.
  const std::vector<UsedFile>& witnesses() const { return witnesses_; }

  std::shared_ptr<WriteWatcher::Watch> watch;

  /// In lots that a reader can check in good time.
  std::vector<std::vector<UsedFile>> lots() const;

 private:
  void consider_as_witness(const UsedFile& file);
  bool was_written() const { return watch && watch->saw_writer(); }

  std::vector<UsedFile> witnesses_;
  std::unordered_map<std::string, Stamp> stamps_;
  bool checkable_ = true;
  std::int64_t newest_ns_ = 0;
  std::uint64_t next_read_ = 0;
  std::set<std::uint64_t> reads_;
  std::deque<std::pair<std::uint64_t, std::function<void()>>> waiting_;
};

Error changed_since_open(const std::string& volume_path);

}  // namespace brickcache
