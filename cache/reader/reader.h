// What a reader process does. It shares nothing with the daemon but the arena, and holds no lock.
#pragma once

#include <span>

#include "cache/model/read_job.h"
#include "cache/reader/open_sources.h"
#include "cache/store/level_store.h"

namespace brickcache {

class Reader {
 public:
  /// Of its own heap.
  struct Limits {
    std::uint64_t chunk_bytes = kMaxChunkBytes;
    std::uint64_t sources_bytes = 0;
  };

  Reader(std::span<std::byte> arena, Scratch scratch, Limits limits)
      : arena_(arena),
        scratch_(std::move(scratch)),
        limits_(limits),
        sources_(scratch_, limits.sources_bytes) {}

  OpenSources& sources() { return sources_; }

  /// Reports a failure in the outcome, unless it is `bad_alloc`.
  ReaderOutcome run(const ReaderTask& task);

 private:
  ReaderOutcome carry_out(const ReaderTask& task, ReaderTask::Open order);
  ReaderOutcome carry_out(const ReaderTask& task, ReaderTask::List order);
  ReaderOutcome carry_out(const ReaderTask& task, const ReaderTask::Recheck& order);
  ReaderOutcome carry_out(const ReaderTask& task, ReaderTask::Survey order);
  ReaderOutcome carry_out(const ReaderTask& task, ReaderTask::Sample order);
  ReaderOutcome carry_out(const ReaderTask& task, const ReaderTask::Read& order);
  ReaderOutcome carry_out(const ReaderTask& task, const ReaderTask::Derive& order);
  ReaderOutcome carry_out(const ReaderTask& task, const ReaderTask::Adopt& order);
  StepResult read_step(const ReaderTask& task, const ReaderTask::Read& order, const TileStep& step,
                       OpenSources::Entry*& open);
  ReaderOutcome::Steps read_derived(const ReaderTask& task, const ReaderTask::Read& order,
                                    const DerivedLevel& level);
  LevelStore store_of(const ReaderTask& task) const { return {scratch_.cache, task.source, task.brick}; }

  std::span<std::byte> arena_;
  Scratch scratch_;
  std::vector<std::byte> own_tile_;  // Used over and over, it stays in the core's cache.
  Limits limits_;
  OpenSources sources_;
};

}  // namespace brickcache
