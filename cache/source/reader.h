// What a reader process does. It shares nothing with the daemon but the arena, and holds no lock.
#pragma once

#include <list>
#include <memory>
#include <span>

#include "cache/source/reader_protocol.h"

namespace brickcache {

class Reader {
 public:
  explicit Reader(std::span<std::byte> arena) : arena_(arena) {}

  /// Reports a failure in the outcome instead of throwing.
  ReaderOutcome run(const ReaderTask& task);

 private:
  struct OpenSource {
    SourceRef ref;
    std::unique_ptr<Source> source;
  };

  OpenSource& open(VolumeSpec spec, const FileIdentity& identity);
  Source& find(const SourceRef& ref);
  ReaderOutcome describe(const VolumeSpec& spec);
  ReaderOutcome survey(const ReaderTask& task);
  ReaderOutcome read(const ReaderTask& task);

  std::span<std::byte> arena_;
  std::list<OpenSource> sources_;  // Most recently used first.
};

/// Serves tasks until the daemon closes the socket.
int reader_main();

}  // namespace brickcache
