// Which file may have another reader, so that files whose reads hang leave enough for the others.
//
// A job that has run for long is slow. It most likely waits for a server or a disk, so it is not counted
// against the cores. A file is stalled while it has jobs and all of them are slow.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "cache/model/keys.h"
#include "cache/model/memory_plan.h"

namespace brickcache {

class ReaderShares {
 public:
  explicit ReaderShares(const MemoryPlan& plan);

  /// However many files stall.
  static std::size_t most_jobs(const MemoryPlan& plan);

  /// For one file at once.
  std::size_t readers() const { return readers_; }
  void use_cores(std::size_t cores);

  /// True if other files are stalled now than before.
  bool set_time(TimePoint now);
  std::optional<TimePoint> when_next_is_slow() const;
  const std::set<std::uint64_t>& stalled_files() const { return stalled_; }

  /// True if the job leaves other files some readers, and some room to decode in.
  bool allows(std::uint64_t file, std::uint64_t chunk_bytes) const;
  bool can_decode(std::uint64_t chunk_bytes) const {
    return decoding_bytes_ + chunk_bytes <= max_decoding_bytes_;
  }

  JobId begin(std::uint64_t file, std::uint64_t decoding_bytes);
  void end(JobId id);

  /// Returns how many jobs there are.
  std::size_t check_invariants() const;

 private:
  struct Job {
    std::uint64_t file = 0;
    std::uint64_t decoding_bytes = 0;
    TimePoint slow_from;
  };

  std::size_t max_readers_;
  std::size_t readers_;
  std::size_t most_jobs_;
  std::uint64_t max_decoding_bytes_;
  std::uint64_t decoding_bytes_ = 0;
  std::map<JobId, Job> jobs_;  // Oldest first.
  std::set<std::uint64_t> stalled_;
  TimePoint now_;
  std::uint64_t next_job_ = 0;
};

}  // namespace brickcache
