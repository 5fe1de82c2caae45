#include "server/process/machine.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

namespace fs = std::filesystem;

/// The number after the word `key` at the start of a line, or 0.
std::uint64_t field_of(const fs::path& path, const std::string& key) {
  std::ifstream file(path);
  std::uint64_t value = 0;
  for (std::string word; file >> word; file.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (word == key && file >> value) break;
  }
  return value;
}

/// A limit on any ancestor binds too. What the group has in use counts, except for the page cache.
void apply_cgroup(HostMemory& memory, const fs::path& mount, fs::path group, bool version_2) {
  for (;; group = group.parent_path()) {
    const fs::path folder = mount / group;
    // Past `memory.high` a process is not killed but all but stopped, since pinned memory cannot be
    // reclaimed.
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      std::uint64_t limit = 0;
      if (!(std::ifstream(folder / name) >> limit)) continue;
      const fs::path stat = folder / "memory.stat";
      const std::uint64_t used = version_2 ? field_of(stat, "anon") + field_of(stat, "shmem")
                                           : field_of(stat, "total_rss") + field_of(stat, "total_shmem");
      memory.limit_bytes = std::min(memory.limit_bytes, limit);
      memory.available_bytes = std::min(memory.available_bytes, limit - std::min(used, limit));
    }
    if (group.empty()) return;
  }
}

}  // namespace

HostMemory host_memory(const fs::path& root) {
  HostMemory memory{field_of(root / "proc/meminfo", "MemTotal:") * kKiB,
                    field_of(root / "proc/meminfo", "MemAvailable:") * kKiB};
  if (memory.limit_bytes == 0)
    throw Error(ErrorCode::system, "cannot read the size of memory from /proc/meminfo");
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(groups, id, ':') &&
                                           std::getline(groups, controllers, ':') &&
                                           std::getline(groups, group);) {
    if (controllers.empty() || controllers == "memory") {
      apply_cgroup(memory, root / "sys/fs/cgroup" / controllers, fs::path(group).relative_path(),
                   controllers.empty());
    }
  }
  return memory;
}

}  // namespace brickcache
