// Tells one state of a file from every other, so that nothing stale or mixed is served.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace brickcache {

struct FileIdentity {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::int64_t size_bytes = 0;
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;  ///< Unlike the modification time, no program can set this one back.

  friend auto operator<=>(const FileIdentity&, const FileIdentity&) = default;
};

/// The identity of a regular, readable file. Throws, with the cause, for anything else.
///
/// Timestamps move in ticks, and a second write within one tick would leave no trace. So for a file that
/// was written just now, this waits until the tick is over.
FileIdentity identify(const std::string& path);

/// A write through a shared mapping moves the file's times only if the page was clean. This starts the
/// write-back of the dirty ones, so that the next such write shows.
void expose_mapped_writes(const std::string& path);

bool has_identity(const std::string& path, const FileIdentity& identity);

}  // namespace brickcache
