// What tells one state of a file from the next.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace brickcache {

/// A hash of one file's state: its inode, size and times, or a server's validator.
using Stamp = std::uint64_t;
inline constexpr Stamp kNoStamp = 0;  ///< Nothing tells this state from the next.
inline constexpr Stamp kAbsent = 1;

Stamp stamp_of_text(std::string_view text);
Stamp stamp_of(const struct stat& status);
Stamp stamp_of_file(const std::string& path);

std::int64_t changed_ns_of(const struct stat& status);

/// Returns once a further write to the file would change its stamp.
void wait_out_tick(const struct stat& status);

/// This machine's time, once any later write is sure to be stamped with a later one.
std::int64_t settled_time_ns();

/// When `root + key` last came to lead to other bytes: by a change to the file or, if it is absent, to the
/// nearest folder that is not, or by a folder or a link on the way being put in its place.
std::int64_t changed_time_ns(const std::string& root, const std::string& key);

}  // namespace brickcache
