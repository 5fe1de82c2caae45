// The soak's parent: a small daemon, a crowd of clients of which one is killed every second, and the verdict.
#include "tools/soak/soak.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "client/brickcache.h"
#include "proto/byte_size.h"
#include "tools/common/interrupt.h"
#include "tools/harness/private_daemon.h"
#include "tools/soak/command.h"

namespace brickcache {
namespace {

using std::chrono::steady_clock;

// Some tables reach their full size only after the warm-up.
constexpr std::uint64_t kHeapSlackBytes = 2 * kMiB;

// On a slow machine one call, such as a read of a level that is not derived yet, may outlast a short soak.
constexpr std::chrono::minutes kPatience{1};

/// What the daemon holds with no client and nothing cached.
struct AtRest {
  std::uint64_t leases = 0;
  std::uint64_t requests = 0;
  std::uint64_t pool_bytes = 0;
  std::uint64_t descriptors = 0;  ///< Besides one for each reader.
  std::uint64_t heap_bytes = 0;
};

class Soak {
 public:
  explicit Soak(const SoakCall& call)
      : call_(call),
        folder_(call.folder),
        board_(folder_ / "."),
        daemon_({"--device", call.device, "--gpu-memory", "112M", "--decode-memory", "64M", "--readers", "4",
                 "--host-memory", "96M", "--brick", "32"}),
        observer_(daemon_.socket()) {
    write_soak_volumes(folder_ / ".");
  }

  nlohmann::ordered_json run() {
    const std::chrono::seconds time(call_.seconds);
    crowd(std::max<steady_clock::duration>(time / 10, std::chrono::seconds(2)));
    const AtRest before = come_to_rest();
    crowd(time, kPatience);
    const AtRest after = come_to_rest();

    nlohmann::ordered_json report{{"device", observer_.daemon().device.name},
                                  {"seconds", call_.seconds},
                                  {"clients", call_.clients},
                                  {"kills", kills_},
                                  {"wrong_bricks", board_->wrong_bricks.load()},
                                  {"unanswered_calls", unanswered_},
                                  {"timed_out", board_->timed_out.load()},
                                  {"cancelled", board_->cancelled.load()}};
    for (std::size_t i = 0; i < std::min<std::size_t>(kSoakPatterns.size(), call_.clients); ++i) {
      report["checked_bricks"][kSoakPatterns[i]] = board_->checked_bricks[i].load();
      if (board_->checked_bricks[i] == 0)
        faults_.push_back(fmt::format("no '{}' client got a brick", kSoakPatterns[i]));
    }
    const nlohmann::json last = stats();
    for (const char* name : {"/gpu/evictions", "/host/evictions", "/packed/packs", "/uploads/direct_bricks",
                             "/uploads/whole_block_bricks", "/uploads/packed_bricks", "/derived_chunks",
                             "/decoding/gpu_bytes", "/zero_bricks", "/skipped_bricks", "/readers/lost"})
      report["daemon"][name + 1] = last.at(nlohmann::json::json_pointer(name));
    if (last.at("readers").at("lost") != 0) faults_.emplace_back("a reader crashed or hung");
    const auto compare = [&](const char* name, std::uint64_t AtRest::* figure, std::uint64_t most) {
      report["at_rest"][name] = {before.*figure, after.*figure};
      if (after.*figure > most)
        faults_.push_back(fmt::format("{} at rest: {}, not {} or less", name, after.*figure, most));
    };
    compare("leases", &AtRest::leases, 0);
    compare("requests", &AtRest::requests, 0);
    compare("pool_bytes", &AtRest::pool_bytes, 0);
    compare("descriptors", &AtRest::descriptors, before.descriptors);
    compare("heap_bytes", &AtRest::heap_bytes, before.heap_bytes + kHeapSlackBytes);
    daemon_.process().signal(SIGTERM);
    if (daemon_.process().wait() != 0)
      faults_.push_back("the daemon did not stop cleanly:\n" + daemon_.log());
    report["faults"] = faults_;
    return report;
  }

 private:
  nlohmann::json stats() const { return nlohmann::json::parse(observer_.stats_json()); }
  std::string log_of(std::size_t index) const { return folder_ / fmt::format("client-{}", index); }

  bool each_kind_was_served() const {
    const auto kinds =
        std::span(board_->checked_bricks).first(std::min<std::size_t>(kSoakPatterns.size(), call_.clients));
    return std::ranges::all_of(kinds, [](const SoakBoard::Count& count) { return count > 0; });
  }

  /// It goes on into `overtime` for as long as some kind of client has got nothing.
  void crowd(steady_clock::duration time, steady_clock::duration overtime = {}) {
    std::vector<std::unique_ptr<ChildProcess>> clients(call_.clients);
    const auto replace = [&](std::size_t index) {
      clients[index].reset();
      board_->due[index] = (steady_clock::now() + std::chrono::minutes(2)).time_since_epoch().count();
      clients[index] = std::make_unique<ChildProcess>(
          std::vector<std::string>{"/proc/self/exe", "soak", "--as-client", std::to_string(index), "--socket",
                                   daemon_.socket(), "--dir", folder_ / "."},
          log_of(index), log_of(index));
    };
    for (std::size_t index = 0; index < clients.size(); ++index) replace(index);
    const auto end = steady_clock::now() + time;
    for (auto tick = steady_clock::now();
         faults_.empty() && tick < (each_kind_was_served() ? end : end + overtime);) {
      std::this_thread::sleep_until(tick += std::chrono::seconds(1));
      throw_if_interrupted();
      if (!daemon_.process().running())
        throw Error(ErrorCode::disconnected, "the daemon has ended:\n" + daemon_.log());
      for (std::size_t index = 0; index < clients.size(); ++index) inspect(*clients[index], index);
      replace(random_() % clients.size());
      ++kills_;
    }
  }

  void inspect(ChildProcess& client, std::size_t index) {
    const std::string name =
        fmt::format("client {} ({})", index, kSoakPatterns[index % kSoakPatterns.size()]);
    if (!client.running()) {
      faults_.push_back(
          fmt::format("{} ended with status {}: {}", name, client.wait(), contents_of(log_of(index))));
    } else if (board_->due[index] < steady_clock::now().time_since_epoch().count()) {
      ++unanswered_;
      faults_.push_back(name + " has had no answer for a minute");
    }
  }

  /// Jobs that were under way hold their blocks for a moment after their clients have gone.
  AtRest come_to_rest() {
    const std::string proc = fmt::format("/proc/{}/", daemon_.process().pid());
    const auto deadline = steady_clock::now() + std::chrono::seconds(20);
    for (AtRest rest;;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      observer_.evict();
      const nlohmann::json now = stats();
      const auto figure = [&](const char* pointer) {
        return now.at(nlohmann::json::json_pointer(pointer)).get<std::uint64_t>();
      };
      const AtRest last = rest;
      const std::string status = contents_of(proc + "status");
      rest = {
          figure("/leases") + figure("/loans"), figure("/requests/open"),
          figure("/gpu/used_bytes") + figure("/host/used_bytes") + figure("/tiles/used_bytes"),
          std::distance(std::filesystem::directory_iterator(proc + "fd"), {}) - figure("/readers/running"),
          std::stoull(status.substr(status.find("RssAnon:") + 8)) * kKiB};
      const bool settled = figure("/clients") == 1 && figure("/readers/busy") + rest.pool_bytes == 0 &&
                           rest.descriptors == last.descriptors;
      if (settled || steady_clock::now() > deadline) return rest;
    }
  }

  SoakCall call_;
  TemporaryFolder folder_;
  SharedBoard board_;
  PrivateDaemon daemon_;
  Client observer_;
  std::mt19937 random_{std::random_device()()};
  std::uint64_t kills_ = 0;
  std::uint64_t unanswered_ = 0;
  std::vector<std::string> faults_;
};

}  // namespace

void run_soak(const SoakCall& call) {
  catch_interrupts();
  const nlohmann::ordered_json report = Soak(call).run();
  fmt::print("{}\n", report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
  if (!report.at("faults").empty())
    throw std::runtime_error("the soak failed: " + report.at("faults").front().get<std::string>());
}

}  // namespace brickcache
