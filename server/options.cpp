#include "server/options.h"

#include <unistd.h>

#include <charconv>

#include "proto/command_line.h"
#include "proto/unix_socket.h"

namespace brickcache {
namespace {

void parse_device(std::string_view text, DaemonOptions& options) {
  if (text == "auto") return;
  options.backend = text == "host" ? BackendKind::host : BackendKind::cuda;
  if (text == "host" || text == "cuda") return;
  const char* const last = text.data() + text.size();
  if (text.starts_with("cuda:")) {
    const auto [end, status] = std::from_chars(text.data() + 5, last, options.gpu_ordinal);
    if (status == std::errc{} && end == last && options.gpu_ordinal >= 0) return;
  }
  throw Error(ErrorCode::bad_request, "'" + std::string(text) + "' is not auto, host, cuda or cuda:N");
}

std::string default_cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"XDG_CACHE_HOME", "/brickcache"}, {"HOME", "/.cache/brickcache"}}) {
    if (const char* folder = std::getenv(variable); folder != nullptr && *folder == '/')
      return folder + std::string(below);
  }
  return "/var/tmp/brickcache-" + std::to_string(::geteuid());
}

}  // namespace

std::variant<DaemonOptions, int> parse_options(int argc, char** argv) {
  DaemonOptions options;
  CLI::App app("Keeps bricks of huge volumes in GPU memory, for all of this user's processes to share.",
               "brickcached");
  app.add_option("--socket", options.socket,
                 "Where to listen (default: $BRICKCACHE_SOCKET, else a private path)")
      ->type_name("PATH");
  add_parsed(app, "--device", "auto|host|cuda[:N]", "Where the slots live (default: auto)",
             [&](const std::string& text) { parse_device(text, options); });
  add_size(
      app, "--gpu-memory", options.gpu_bytes,
      "Budget for slots and staging (default: half of free GPU memory, or 1/8 of available host memory)");
  add_size(app, "--host-memory", options.host_bytes,
           "Budget for blocks, decoded chunks and readers (default: 1/4 of available memory)");
  add_size(app, "--quota", options.quota_bytes,
           "What one client may lease at once (default: half of the slots)");
  app.add_option("--brick", options.brick.size, "Voxels along a brick's side (default: 64)")
      ->check(CLI::Range(16, kMaxBlockEdge));
  app.add_option("--ghost", options.brick.ghost, "Voxels added all round from the neighbours (default: 1)")
      ->check(CLI::Range(0, 2));
  app.add_option("--cache-dir", options.cache_folder,
                 "Where derived levels are kept (default: ~/.cache/brickcache)")
      ->type_name("DIR");
  add_size(app, "--cache-size", options.cache_bytes, "The most that they may take there (default: 32G)");
  add_parsed(app, "--http", "ADDRESS:PORT",
             "Serve /metrics, /stats and /healthz (default: no port is opened)",
             [&](const std::string& text) { options.http = parse_http_address(text); });
  int timeout_seconds = static_cast<int>(options.read_timeout.count());
  app.add_option("--read-timeout", timeout_seconds,
                 "Seconds after which a reader counts as hung (default: 60)")
      ->check(CLI::Range(1, 86400));
  if (const auto status = parse_command_line(app, argc, argv)) return *status;
  options.socket = resolve_socket_path(options.socket);
  options.cache_folder =
      std::filesystem::absolute(options.cache_folder.empty() ? default_cache_folder() : options.cache_folder);
  options.read_timeout = std::chrono::seconds(timeout_seconds);
  return options;
}

}  // namespace brickcache
