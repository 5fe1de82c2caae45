#include "server/settings/options.h"

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>

#include "server/settings/config_file.h"
#include "util/command_line.h"
#include "util/os/unix_socket.h"
#include "util/text.h"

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

void add_budget(CLI::App& app, const std::string& name, std::optional<Budget>& budget,
                const std::string& help, bool may_be_zero = false) {
  add_parsed(app, name, "SIZE|N%", help, [&budget, may_be_zero](const std::string& text) {
    if (!text.ends_with('%')) {
      budget = {may_be_zero && text == "0" ? 0 : parse_size(text)};
      return;
    }
    const std::string_view digits = trimmed(std::string_view(text).substr(0, text.size() - 1));
    double percent = 0;
    const auto [end, status] =
        std::from_chars(digits.begin(), digits.end(), percent, std::chars_format::fixed);
    if (status != std::errc{} || end != digits.end() || !(percent > 0) || percent > 100)
      throw Error(ErrorCode::bad_request,
                  fmt::format("'{}' is not a share of up to 100%; write it like 25% or 12.5%", text));
    budget = {0, percent / 100};
  });
}

/// Below the folder that an XDG variable names, else below its default in the home folder. Empty without
/// either.
std::string user_path(const char* variable, const std::string& in_home, const std::string& below) {
  if (const char* folder = std::getenv(variable); folder != nullptr && *folder == '/') return folder + below;
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? home + in_home + below : "";
}

std::string default_cache_folder() {
  const std::string folder = user_path("XDG_CACHE_HOME", "/.cache", "/brickcache");
  return folder.empty() ? "/var/tmp/brickcache-" + std::to_string(::geteuid()) : folder;
}

/// A relative path starts from the file's own folder, since a daemon's working folder is nobody's choice.
std::string path_in_config(const std::string& value, const std::string& config) {
  if (value.find('$') != std::string::npos)
    throw Error(ErrorCode::bad_request,
                "variables are not expanded: write the path out, or start it with ~/");
  if (!value.starts_with('~')) return std::filesystem::absolute(config).parent_path() / value;
  const char* home = std::getenv("HOME");
  if (home == nullptr || !value.starts_with("~/"))
    throw Error(ErrorCode::bad_request, "cannot tell where " + value + " is: write the path out");
  return home + value.substr(1);
}

void apply_config(CLI::App& app, const std::string& path) {
  for (const auto& [line, name, value, bare] : read_config(path)) {
    try {
      CLI::Option* option = name == "config" || name == "help" || name == "version" || name == "detach" ||
                                    name == "print-device"
                                ? nullptr
                                : app.get_option_no_throw("--" + name);
      if (option == nullptr)
        throw Error(ErrorCode::bad_request, fmt::format("there is no setting {:?}: --help lists them", name));
      const bool is_flag = option->get_expected_max() == 0;
      if (value.empty() && !(is_flag && bare)) throw Error(ErrorCode::bad_request, name + " has no value");
      if (option->count() > 0) continue;
      const bool is_path = name == "socket" || name == "cache-dir";
      option->add_result(is_path         ? path_in_config(value, path)
                         : value.empty() ? "true"
                                         : value)
          ->run_callback();
    } catch (const std::runtime_error& error) {
      throw Error(ErrorCode::bad_request, fmt::format("line {}: {}", line, error.what()));
    }
  }
}

}  // namespace

std::variant<DaemonOptions, int> parse_options(int argc, char** argv) {
  DaemonOptions options;
  CLI::App app("Keeps bricks of huge volumes in GPU memory, for all of this user's processes to share.",
               "brickcached");
  app.add_option(
         "--config", options.config,
         "A file of these options, as `name = value` (default: ~/.config/brickcache/brickcached.conf)")
      ->type_name("FILE");
  app.add_option("--socket", options.socket,
                 "Where to listen (default: $BRICKCACHE_SOCKET, else a private path)")
      ->type_name("PATH");
  add_parsed(app, "--device", "auto|host|cuda[:N]", "Where the slots live (default: auto)",
             [&](const std::string& text) { parse_device(lower_case(text), options); });
  add_budget(
      app, "--gpu-memory", options.gpu_memory,
      "Budget for slots and staging (default: 50% of free GPU memory, or 12.5% of available host memory)");
  add_budget(app, "--host-memory", options.host_memory,
             "Budget for blocks, decoded chunks and readers (default: 25% of available memory)");
  app.add_flag("--modest", options.modest, "Default to budgets that leave most memory to other programs");
  add_budget(app, "--quota", options.quota, "What one client may lease at once (default: half of the slots)");
  add_budget(app, "--decode-memory", options.decode_memory,
             "The part of --gpu-memory in which the GPU decodes chunks; 0 leaves that to the CPU (default: "
             "an eighth)",
             true);
  app.add_option("--readers", options.max_readers,
                 "The most processes that decode at once (default: one for each core)")
      ->check(CLI::Range(1, 65536));
  app.add_option("--brick", options.brick.size, "Voxels along a brick's side (default: 64)")
      ->check(CLI::Range(16, kMaxBlockEdge));
  app.add_option("--ghost", options.brick.ghost, "Voxels added all round from the neighbours (default: 1)")
      ->check(CLI::Range(0, 2));
  app.add_option("--cache-dir", options.cache_folder,
                 "Where derived levels are kept (default: ~/.cache/brickcache)")
      ->type_name("DIR");
  add_size(app, "--cache-size", options.cache_bytes, "The most that they may take there (default: 32G)");
  add_parsed(app, "--http", "ADDRESS:PORT",
             "Serve a status page, /metrics, /stats and /healthz (default: no port is opened)",
             [&](const std::string& text) {
               if (lower_case(text) != "none") options.http.address = parse_http_address(text);
             });
  app.add_flag("--http-paths", options.http.paths,
               "Show files' paths and clients' programs there, to anyone who can reach the port");
  app.add_option("--http-host", options.http.hosts,
                 "Names by which it may be reached, besides addresses and localhost")
      ->delimiter(',')
      ->type_name("NAME,...");
  int timeout_seconds = static_cast<int>(options.read_timeout.count());
  app.add_option("--read-timeout", timeout_seconds,
                 "Seconds after which a reader counts as hung (default: 60)")
      ->check(CLI::Range(1, 86400));
  int idle_seconds = 0;
  app.add_option("--idle-exit", idle_seconds,
                 "Stop after this many seconds without a client (default: 0, never)")
      ->check(CLI::NonNegativeNumber);
  app.add_flag("--follow-clients", options.follow_clients,
               "Run on the cores of its clients too, and with their priority");
  app.add_flag("--detach", options.detach, "Return once it is ready, and go on in the background");
  app.add_flag("--print-device", options.print_device,
               "Only print the UUID of the GPU that it would take, or `host`");
  if (const auto status = parse_command_line(app, argc, argv)) return *status;
  std::error_code absent;
  if (const std::string usual = user_path("XDG_CONFIG_HOME", "/.config", "/brickcache/brickcached.conf");
      app.count("--config") == 0 && std::filesystem::exists(usual, absent))
    options.config = usual;
  try {
    if (!options.config.empty()) apply_config(app, options.config);
  } catch (const Error& error) {
    fmt::print(stderr, "brickcached: {}: {}\n", options.config, error.what());
    return kExitWrongCall;
  }
  for (std::string& host : options.http.hosts) host = std::string(trimmed(host));
  options.socket = resolve_socket_path(options.socket);
  if (options.detach) options.socket = std::filesystem::absolute(options.socket);
  options.cache_folder =
      std::filesystem::absolute(options.cache_folder.empty() ? default_cache_folder() : options.cache_folder);
  options.idle_time = std::chrono::seconds(idle_seconds);
  options.read_timeout = std::chrono::seconds(timeout_seconds);
  return options;
}

}  // namespace brickcache
