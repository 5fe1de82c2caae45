// The daemon's settings: its command line, and for what that leaves out, its configuration file.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <variant>

#include "proto/byte_size.h"
#include "proto/geometry.h"
#include "server/monitor/http_endpoint.h"

namespace brickcache {

/// A size, or a share of what is free when the daemon starts.
struct Budget {
  std::uint64_t bytes = 0;
  double share = 0;

  std::uint64_t of(std::uint64_t free_bytes) const {
    return share > 0 ? round_down(static_cast<std::uint64_t>(share * static_cast<double>(free_bytes)), kMiB)
                     : bytes;
  }
};

struct DaemonOptions {
  std::string socket;
  std::optional<BackendKind> backend;  ///< Absent for `auto`.
  int gpu_ordinal = 0;
  std::optional<Budget> gpu_memory;
  std::optional<Budget> host_memory;
  std::optional<Budget> quota;  ///< Its share is of the GPU budget, as is that of the next.
  std::optional<Budget> decode_memory;
  std::size_t max_readers = SIZE_MAX;
  BrickFormat brick;
  HttpOptions http;
  std::string config;  ///< The file that was read, if any.
  std::chrono::seconds read_timeout{60};
  std::chrono::seconds idle_time{0};  ///< 0 for ever.
  bool modest = false;
  bool follow_clients = false;
  bool detach = false;
  bool print_device = false;
  std::string cache_folder;
  std::uint64_t cache_bytes = 32 * kGiB;
};

/// The options, or the exit status if the call asked for help or was wrong.
std::variant<DaemonOptions, int> parse_options(int argc, char** argv);

}  // namespace brickcache
