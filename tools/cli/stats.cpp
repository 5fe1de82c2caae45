// The terminal's twin of the status page.
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "tools/cli/commands.h"
#include "tools/common/interrupt.h"
#include "tools/common/terminal_text.h"

namespace brickcache {
namespace {

constexpr std::chrono::seconds kWatchPeriod{1};

class StatsText {
 public:
  using Json = nlohmann::json;

  /// Rates need the figures from `before`, which may be null.
  StatsText(const Json& now, const Json& before) : now_(now), before_(before) {
    line("brickcached {}, process {}, up {} s", text_of(now, "version"), number("/pid"),
         number("/uptime_seconds"));
    line("{} back end, {}; bricks of {} with ghost {}\n", text_of(now, "backend"), text_of(now, "device"),
         number("/brick"), number("/ghost"));
    if (!before.is_null()) add_rates();
    add_bottleneck();
    add_pools();
    add_totals();
    add_clients();
    add_volumes();
  }

  const std::string& text() const { return text_; }

 private:
  template <class... Values>
  void line(fmt::format_string<Values...> format, Values&&... values) {
    text_ += fmt::format(format, std::forward<Values>(values)...) + "\n";
  }

  static std::string text_of(const Json& object, const char* key) {
    return terminal_text(object.at(key).get<std::string>(), false);
  }
  static std::uint64_t count_of(const Json& object, const char* key) {
    return object.at(key).get<std::uint64_t>();
  }
  std::uint64_t number(const std::string& pointer) const {
    return now_.at(Json::json_pointer(pointer)).get<std::uint64_t>();
  }

  /// Of a figure, or of the sum of a list of them.
  double growth(const std::string& pointer) const {
    double grown = 0;
    for (const Json& each : now_.at(Json::json_pointer(pointer))) grown += each.get<double>();
    for (const Json& each : before_.at(Json::json_pointer(pointer))) grown -= each.get<double>();
    return grown;
  }

  void add_rates() {
    const double seconds = growth("/uptime_seconds");
    const double grants = growth("/latency/grant/counts");
    const double lookups = growth("/gpu/hits") + growth("/gpu/misses");
    line("a second    {:.0f} bricks, {} uploaded, {:.0f} tiles decoded, {:.0f} errors", grants / seconds,
         size_text(static_cast<std::uint64_t>(growth("/uploads/bytes") / seconds)),
         growth("/tiles/misses") / seconds, (growth("/errors") - growth("/errors/cancelled")) / seconds);
    line("just now    slot hits {}, mean wait for a brick {}",
         lookups > 0 ? fmt::format("{:.0f}%", 100 * growth("/gpu/hits") / lookups) : "-",
         grants > 0 ? fmt::format("{:.2f} ms", 1e3 * growth("/latency/grant/sum_seconds") / grants) : "-");
  }

  void add_bottleneck() {
    const Json& bottleneck = now_.at("bottleneck");
    const std::string stage = text_of(bottleneck, "stage");
    line("bottleneck  {}. {}", stage == "idle" ? "none" : stage, text_of(bottleneck, "advice"));
    line("queues      {} batches for leases, {} reading, {} deriving, {} packing, {} uploading\n",
         number("/queues/admission"), number("/queues/reading"), number("/queues/deriving"),
         number("/queues/packing"), number("/queues/uploading"));
  }

  void add_pools() {
    constexpr std::string_view kRow = "{:<14}{:>11}{:>11}{:>11}{:>11}{:>11}{:>10}";
    line(kRow, "", "used", "capacity", "hits", "misses", "evictions", "hit rate");
    for (const auto& [key, name] :
         {std::pair{"gpu", "gpu slots"}, {"host", "host blocks"}, {"tiles", "decoded tiles"}}) {
      const auto of = [&tier = now_.at(key)](const char* figure) { return count_of(tier, figure); };
      const std::uint64_t lookups = of("hits") + of("misses");
      line(kRow, name, size_text(of("used_bytes")), size_text(of("capacity_bytes")), of("hits"), of("misses"),
           of("evictions"), lookups > 0 ? fmt::format("{}%", 100 * of("hits") / lookups) : "-");
    }
  }

  void add_totals() {
    line("\nrequests    {} open, {} zero, {} failed, {} cancelled, {} timed out", number("/requests/open"),
         number("/zero_bricks"), number("/requests/failed"), number("/requests/cancelled"),
         number("/requests/timed_out"));
    std::vector<std::string> errors;
    for (const auto& [kind, times] : now_.at("errors").items()) {
      if (times != 0 && kind != "cancelled") errors.push_back(times.dump() + " " + kind);
    }
    if (!errors.empty()) line("errors      {}", fmt::join(errors, ", "));
    line("uploads     {}: {} bricks by 3D copies, {} from whole blocks, {} from packed tiles",
         size_text(number("/uploads/bytes")), number("/uploads/direct_bricks"),
         number("/uploads/whole_block_bricks"), number("/uploads/packed_bricks"));
    line("packed      {} tiles, {} in {}", number("/packed/blocks"), size_text(number("/packed/voxel_bytes")),
         size_text(number("/packed/used_bytes")));
    line("decoded     {} by the CPU, {}", size_text(number("/decoding/cpu_bytes")),
         number("/decoding/memory_bytes") == 0 ? "which does it all without --decode-memory"
                                               : size_text(number("/decoding/gpu_bytes")) + " by the GPU");
    line("readers     {} running, {} lost, {} stuck", number("/readers/running"), number("/readers/lost"),
         number("/readers/stuck"));
  }

  void add_clients() {
    constexpr std::size_t kShown = 8;
    line("\nclients     {} ({} interactive), holding {} leases; each may hold {}", number("/clients"),
         number("/interactive_clients"), number("/leases"), size_text(number("/quota_bytes")));
    auto clients = now_.at("client_list").get<std::vector<Json>>();
    std::ranges::sort(clients, std::greater(), [](const Json& client) {
      return std::pair(count_of(client, "quota_used_bytes"), count_of(client, "pid"));
    });
    for (const Json& client : std::span(clients).first(std::min(clients.size(), kShown))) {
      line("  {:>8}  {:<16}{:>11} leased, {} bricks in open batches{}", count_of(client, "pid"),
           text_of(client, "program"), size_text(count_of(client, "quota_used_bytes")),
           count_of(client, "queued_bricks"), client.at("interactive") == true ? ", drawing" : "");
    }
    if (clients.size() > kShown) line("  and {} more", clients.size() - kShown);
  }

  /// One character for each row of the map from the top.
  static std::string strip_along_z(const Json& residence) {
    std::string strip;
    for (const std::string& row : residence.at("top").get<std::vector<std::string>>())
      strip += row.find_first_not_of('0') == std::string::npos   ? '.'
               : row.find_first_not_of('9') == std::string::npos ? '#'
                                                                 : '+';
    return strip;
  }

  void add_volumes() {
    if (!now_.at("volume_list").empty()) line("\nvolumes     along z, # is all resident and + some");
    for (const Json& volume : now_.at("volume_list")) {
      line("  {} {} (time {}, channel {}): {} in slots, {} in blocks{}", text_of(volume, "path"),
           text_of(volume, "array"), count_of(volume, "time"), count_of(volume, "channel"),
           size_text(count_of(volume, "gpu_bytes")), size_text(count_of(volume, "host_bytes")),
           volume.at("handles") == 0 ? "" : ", open");
      for (const Json& level : volume.at("levels"))
        line("    level {:<2} slots {}  blocks {}", count_of(level, "level"), strip_along_z(level.at("gpu")),
             strip_along_z(level.at("host")));
    }
  }

  const Json& now_;
  const Json& before_;
  std::string text_;
};

/// As much as fits, so that the top does not scroll away.
std::string screenful(const std::string& text) {
  winsize window{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0) return text;
  std::size_t end = 0;
  for (std::size_t rows = 1; end < text.size();) {
    const std::size_t next = text.find('\n', end) + 1;
    rows += (next - end - 1) / window.ws_col + 1;
    if (rows > window.ws_row) break;
    end = next;
  }
  return "\x1b[H\x1b[2J" + text.substr(0, end);
}

}  // namespace

void run_stats(const std::string& socket, bool as_json, bool watch) {
  const Client client(socket);
  if (watch) catch_interrupts();
  nlohmann::json before;
  do {
    const auto next = std::chrono::steady_clock::now() + kWatchPeriod;
    const std::string stats = client.stats_json(true);
    nlohmann::json now = nlohmann::json::parse(stats);
    const std::string text = as_json ? stats + "\n" : StatsText(now, before).text();
    fmt::print("{}", watch && !as_json ? screenful(text) : text);
    std::fflush(stdout);
    before = std::move(now);
    while (watch && !interrupted() && std::chrono::steady_clock::now() < next)
      std::this_thread::sleep_for(kInterruptLatency);
  } while (watch && !interrupted());
}

}  // namespace brickcache
