#include <fmt/format.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "tools/commands.h"
#include "tools/interrupt.h"

namespace brickcache {
namespace {

using nlohmann::json;

constexpr std::chrono::seconds kWatchPeriod{1};

std::string table_of(const json& stats) {
  const auto number = [&](const std::string& pointer) {
    return stats.at(json::json_pointer(pointer)).get<std::uint64_t>();
  };
  std::string text = fmt::format(
      "{} back end, {}; bricks of {} with ghost {}; up {} s\n\n", stats.at("backend").get<std::string>(),
      stats.at("device").get<std::string>(), number("/brick"), number("/ghost"), number("/uptime_seconds"));
  constexpr std::string_view kRow = "{:<14}{:>11}{:>11}{:>11}{:>11}{:>11}{:>10}\n";
  text += fmt::format(kRow, "", "used", "capacity", "hits", "misses", "evictions", "hit rate");
  for (const auto& [key, name] :
       {std::pair{"gpu", "gpu slots"}, {"host", "host blocks"}, {"tiles", "decoded tiles"}}) {
    const auto of = [&, tier = key](const char* figure) {
      return number(fmt::format("/{}/{}", tier, figure));
    };
    const std::uint64_t lookups = of("hits") + of("misses");
    text += fmt::format(kRow, name, size_text(of("used_bytes")), size_text(of("capacity_bytes")), of("hits"),
                        of("misses"), of("evictions"),
                        lookups > 0 ? fmt::format("{}%", 100 * of("hits") / lookups) : "-");
  }
  text += fmt::format("\nclients   {} ({} interactive), holding {} leases; each may hold {}\n",
                      number("/clients"), number("/interactive_clients"), number("/leases"),
                      size_text(number("/quota_bytes")));
  text += fmt::format("requests  {} open, {} zero, {} failed, {} cancelled, {} timed out\n",
                      number("/requests/open"), number("/zero_bricks"), number("/requests/failed"),
                      number("/requests/cancelled"), number("/requests/timed_out"));
  text += fmt::format("uploads   {}: {} bricks by 3D copies, {} from whole blocks\n",
                      size_text(number("/uploads/bytes")), number("/uploads/direct_bricks"),
                      number("/uploads/whole_block_bricks"));
  text += fmt::format("packed    {} of the host blocks, {} in {}\n", number("/packed/blocks"),
                      size_text(number("/packed/voxel_bytes")), size_text(number("/packed/used_bytes")));
  text += fmt::format("readers   {} running, {} lost\n", number("/readers/running"), number("/readers/lost"));
  return text;
}

}  // namespace

void run_stats(const std::string& socket, bool as_json, bool watch) {
  const Client client(socket);
  const bool redraw = watch && !as_json && ::isatty(STDOUT_FILENO) != 0;
  if (watch) catch_interrupts();
  do {
    const auto next = std::chrono::steady_clock::now() + kWatchPeriod;
    const std::string stats = client.stats_json();
    fmt::print("{}{}", redraw ? "\x1b[H\x1b[2J" : "", as_json ? stats + "\n" : table_of(json::parse(stats)));
    std::fflush(stdout);
    while (watch && !interrupted() && std::chrono::steady_clock::now() < next)
      std::this_thread::sleep_for(kInterruptLatency);
  } while (watch && !interrupted());
}

}  // namespace brickcache
