// What this process may use of the machine.
#pragma once

#include <cstdint>
#include <filesystem>

namespace brickcache {

struct HostMemory {
  std::uint64_t limit_bytes = 0;      ///< The machine's memory, or the tightest cgroup limit above us.
  std::uint64_t available_bytes = 0;  ///< What could be taken now without swapping, within that limit.
};

/// Reads /proc and /sys below `root`.
HostMemory host_memory(const std::filesystem::path& root = "/");

}  // namespace brickcache
