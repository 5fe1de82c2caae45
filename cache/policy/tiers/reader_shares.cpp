#include "cache/policy/tiers/reader_shares.h"

#include <algorithm>

#include "proto/error.h"
#include "proto/sweep.h"

namespace brickcache {
namespace {

constexpr std::chrono::milliseconds kSlowJob{500};

// Beyond one file's share, so that another's first bricks need not wait for its jobs.
constexpr std::size_t kSpareReaders = 2;

// Two stalled files leave a third its full share. Past that, so many more files get one reader each.
constexpr std::size_t kFullShares = 3;
constexpr std::size_t kLoneJobs = 32;

}  // namespace

ReaderShares::ReaderShares(const MemoryPlan& plan)
    : max_readers_(plan.readers),
      readers_(plan.readers),
      most_jobs_(most_jobs(plan)),
      max_decoding_bytes_(plan.decoding_bytes) {}

std::size_t ReaderShares::most_jobs(const MemoryPlan& plan) {
  return kFullShares * plan.readers + kLoneJobs;
}

void ReaderShares::use_cores(std::size_t cores) {
  readers_ = std::clamp<std::size_t>(cores, 1, max_readers_);
}

bool ReaderShares::set_time(TimePoint now) {
  now_ = now;
  std::set<std::uint64_t> stalled;
  for (const auto& [id, job] : jobs_) {
    if (job.slow_from <= now) stalled.insert(job.file);
    if (job.slow_from > now) stalled.erase(job.file);
  }
  stalled_.swap(stalled);
  return stalled != stalled_;
}

std::optional<TimePoint> ReaderShares::when_next_is_slow() const {
  for (const auto& [id, job] : jobs_) {
    if (job.slow_from > now_) return job.slow_from;
  }
  return std::nullopt;
}

bool ReaderShares::allows(std::uint64_t file, std::uint64_t chunk_bytes) const {
  std::size_t own = 0;
  std::size_t quick = 0;
  for (const auto& [id, job] : jobs_) {
    own += job.file == file ? 1 : 0;
    quick += job.slow_from > now_ ? 1 : 0;
  }
  if (quick >= readers_ + kSpareReaders) return false;
  if (own == 0) return jobs_.size() < most_jobs_;
  return own < readers_ && jobs_.size() < most_jobs_ - kLoneJobs &&
         decoding_bytes_ + chunk_bytes <= file_share(max_decoding_bytes_) && can_decode(2 * chunk_bytes);
}

JobId ReaderShares::begin(std::uint64_t file, std::uint64_t decoding_bytes) {
  jobs_.emplace(JobId{next_job_}, Job{file, decoding_bytes, now_ + kSlowJob});
  decoding_bytes_ += decoding_bytes;
  return JobId{next_job_++};
}

void ReaderShares::end(JobId id) {
  decoding_bytes_ -= jobs_.extract(id).mapped().decoding_bytes;
}

std::size_t ReaderShares::check_invariants() const {
  std::uint64_t bytes = 0;
  for (const auto& [id, job] : jobs_) bytes += job.decoding_bytes;
  invariant(bytes == decoding_bytes_ && bytes <= max_decoding_bytes_, "decoding stays in its budget");
  invariant(jobs_.size() <= most_jobs_, "the readers are bounded");
  return jobs_.size();
}

}  // namespace brickcache
