// Sees to it that a path means to the daemon what it means to this process.
#pragma once

#include <string>
#include <vector>

#include "proto/caller.h"
#include "proto/error.h"

namespace brickcache {

/// A URL as it is. A path from the root, and not by way of this process's own part of /proc.
std::string name_for_daemon(const std::string& path);

/// Throws `denied` unless each path leads this process to the file that it led the daemon to. The first is
/// the one that was named, and `resolved` is that without the daemon's links.
void require_same_files(const std::vector<FileIdentity>& of_the_daemon, const std::string& resolved = "");

/// The daemon's refusal of `path`, saying so if it sees another file there than the caller does, or none.
Error explained(const Error& refusal, const std::string& path, const Caller& caller);

}  // namespace brickcache
