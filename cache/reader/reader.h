// What a reader process does. It shares nothing with the daemon but the arena, and holds no lock.
#pragma once

#include <list>
#include <memory>
#include <span>

#include "cache/model/read_job.h"
#include "cache/reader/protocol.h"
#include "cache/store/level_store.h"

namespace brickcache {

class Reader {
 public:
  Reader(std::span<std::byte> arena, Scratch scratch) : arena_(arena), scratch_(std::move(scratch)) {}

  /// Reports a failure in the outcome, unless it is `bad_alloc`.
  ReaderOutcome run(const ReaderTask& task);

 private:
  /// It stays where it is, since the source points to its files.
  struct OpenSource {
    SourceRef ref;
    Files files;
    Source source;
  };

  void forget_changed();
  OpenSource& open(const SourceRef& wanted, bool first_look);
  OpenSource& find(const ReaderTask& task);
  ReaderOutcome describe(const ReaderTask& task);
  ReaderOutcome list(const ReaderTask& task);
  ReaderOutcome recheck(const ReaderTask& task);
  ReaderOutcome survey(const ReaderTask& task);
  ReaderOutcome preview(const ReaderTask& task);
  ReaderOutcome read(const ReaderTask& task);
  StepResult read_step(const ReaderTask& task, OpenSource& open, const TileStep& step);
  ReaderOutcome read_derived(const ReaderTask& task, const DerivedLevel& level);
  ReaderOutcome derive(const ReaderTask& task, const DerivedLevel& level);
  ReaderOutcome carry_out(const ReaderTask& task);
  LevelStore store_of(const ReaderTask& task) const { return {scratch_.cache, task.source, task.brick}; }

  std::span<std::byte> arena_;
  Scratch scratch_;
  std::vector<std::byte> own_tile_;  // Used over and over, it stays in the core's cache.
  std::list<OpenSource> sources_;    // Most recently used first.
};

bool is_reader_call(int argc, char** argv);

/// Serves tasks until the daemon closes the socket.
int reader_main(char** argv);

}  // namespace brickcache
