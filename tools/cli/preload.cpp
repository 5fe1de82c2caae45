#include <fmt/format.h>

#include <deque>
#include <mutex>
#include <nlohmann/json.hpp>

#include "proto/sweep.h"
#include "tools/cli/commands.h"
#include "tools/common/deriving.h"
#include "tools/common/interrupt.h"
#include "tools/common/progress.h"
#include "tools/common/terminal_text.h"
#include "util/os/thread_team.h"

namespace brickcache {
namespace {

struct Tally {
  std::uint64_t loaded = 0;
  std::uint64_t zero = 0;
  std::uint64_t failed = 0;
  std::shared_ptr<const Error> first_failure;
};

void finish(Batch& batch, std::uint64_t brick_bytes, Tally& tally, Progress& progress) {
  while (!batch.done()) {
    if (interrupted()) {
      throw Error(ErrorCode::cancelled,
                  fmt::format("cancelled; the {} bricks loaded so far stay cached", tally.loaded));
    }
    for (const BrickResult& result : batch.wait_for(kInterruptLatency)) {
      // Damage costs its own bricks. Any other failure would only repeat.
      if (result.error && result.error->code() != ErrorCode::unreadable) throw Error(*result.error);
      if (!tally.first_failure) tally.first_failure = result.error;
      ++(result.error ? tally.failed : result.zero ? tally.zero : tally.loaded);
      progress.add(brick_bytes, result.zero || result.error);
    }
    progress.draw();
  }
}

/// Several paths are loaded at once, since a small file keeps only one reader busy.
class Preloader {
 public:
  explicit Preloader(const PreloadCall& preload) : preload_(preload), alone_(preload.paths.size() == 1) {}

  /// What it has to say is kept in `said`, unless the path is the only one.
  void load_path(const VolumeCall& call, std::string& said) {
    const auto times = preload_.selection.calls(call);
    for (const auto& channels : times) {
      for (const VolumeCall& each : channels) {
        throw_if_interrupted();
        if (times.size() * channels.size() > 1)
          say(said, fmt::format("Time point {}, channel {}:", each.spec.time, each.spec.channel));
        const OpenLevel level(each);
        preload_.levels ? derive(level, said) : load(level, said);
      }
    }
  }

 private:
  void say(std::string& said, const std::string& line) const {
    alone_ ? fmt::print("{}\n", line) : static_cast<void>(said += line + "\n");
  }

  void derive(const OpenLevel& level, std::string& said) const {
    catch_interrupts();
    const double seconds = seconds_for(
        [&] { ranges_of(level.volume, coarsest_bricks(level.volume, kPreloadPriority), alone_); });
    say(said,
        fmt::format("All {} levels are ready, after {:.2f} s.", level.volume.info().levels.size(), seconds));
  }

  void load(const OpenLevel& level, std::string& said);

  const PreloadCall& preload_;
  bool alone_;
  std::atomic<double> filled_ = 0;  // Of the cache, by the volumes so far.
};

void Preloader::load(const OpenLevel& level, std::string& said) {
  const Target target = preload_.target;
  const LevelInfo& info = level.info();
  const BrickBox bricks = level.brick().covering(preload_.region.within(info.shape));
  const auto total = static_cast<std::uint64_t>(bricks.count());
  const std::uint64_t brick_bytes = level.brick_bytes();
  const bool to_gpu = target == Target::gpu;
  const char* const tier = to_gpu ? "the GPU cache" : "the host cache";
  const std::uint64_t capacity = to_gpu ? info.gpu_capacity_bricks : info.host_capacity_bricks;
  if (total > capacity) {
    fmt::print(
        stderr,
        "The region exceeds {}: it has {} bricks ({}) and the cache holds {} ({}). Unless enough of them "
        "are zero{}, only the last will stay. Use a smaller --region, or a daemon with more {}.\n",
        tier, total, size_text(total * brick_bytes), capacity, size_text(capacity * brick_bytes),
        to_gpu || preload_.decoded ? "" : " or compress", to_gpu ? "--gpu-memory" : "--host-memory");
  }

  const double share = static_cast<double>(total) / static_cast<double>(capacity);
  if (const double before = filled_.fetch_add(share); before > 0 && before <= 1 && before + share > 1)
    fmt::print(stderr, "From here on these volumes exceed {}, so the first may not stay.\n", tier);
  catch_interrupts();
  const Sweep sweep = Sweep::for_reading(info, level.brick(), bricks);
  const std::size_t in_flight = sweep.stages_in_flight(info);
  const BatchOptions options{true, level.patience(in_flight * sweep.stage_bricks())};
  Progress progress(total * brick_bytes);
  if (!alone_) progress.hide();
  const auto evictions = [&] {
    return nlohmann::json::parse(level.client.stats_json()).at("host").at("evictions").get<std::uint64_t>();
  };
  const std::uint64_t evictions_before = evictions();
  Tally tally;
  std::deque<Batch> batches;
  const auto finish_until = [&](std::size_t left) {
    for (; batches.size() > left; batches.pop_front()) finish(batches.front(), brick_bytes, tally, progress);
  };
  sweep.for_each([&](const BrickBox& stage) {
    finish_until(in_flight - 1);
    batches.push_back(level.volume.preload(
        requests_for(stage, level.index,
                     static_cast<Priority>(kPreloadPriority + (preload_.decoded && !to_gpu ? 1 : 0))),
        target, options));
  });
  finish_until(0);

  progress.clear();
  const double seconds = progress.seconds();
  const std::uint64_t bytes = tally.loaded * brick_bytes;
  say(said, fmt::format("Loaded {} bricks ({}) into {} in {:.2f} s ({}/s, counting any that were there).",
                        tally.loaded, size_text(bytes), tier, seconds,
                        size_text(static_cast<std::uint64_t>(static_cast<double>(bytes) / seconds))));
  if (tally.zero > 0) say(said, fmt::format("Another {} are zero, and take no room.", tally.zero));
  if (tally.loaded > capacity && to_gpu)
    say(said, fmt::format("Only the last {} or so are still there.", capacity));
  if (tally.loaded > capacity && !to_gpu) {
    say(said, evictions() == evictions_before ? "They all fit, compressed."
                                              : "Some were evicted to make room, so the first may be gone.");
  }
  if (tally.first_failure) {
    throw Error(tally.first_failure->code(), fmt::format("{} of {} bricks failed. The first: {}",
                                                         tally.failed, total, tally.first_failure->what()));
  }
}

}  // namespace

void run_preload(const VolumeCall& call, const PreloadCall& preload) {
  Preloader preloader(preload);
  const Stopwatch clock;
  std::mutex printing;
  std::size_t failed = 0;
  if (preload.paths.size() > 1) connect_or_start(call);
  const auto load = [&](std::size_t index) {
    VolumeCall own = call;
    own.spec.path = preload.paths[index];
    const std::string name = terminal_text(shown_path(own.spec.path), false);
    std::string said;
    std::string failure;
    try {
      preloader.load_path(own, said);
    } catch (const Error& error) {
      // A bad file costs only itself.
      if (preload.paths.size() == 1 || error.code() == ErrorCode::cancelled ||
          error.code() == ErrorCode::disconnected)
        throw;
      failure = terminal_text(error.what());
    }
    const std::scoped_lock lock(printing);
    if (!said.empty()) fmt::print("{}: {}", name, said);
    std::fflush(stdout);
    if (!failure.empty())
      fmt::print(stderr, "brickcache: {}{}\n", failure.find(name) == std::string::npos ? name + ": " : "",
                 failure);
    failed += failure.empty() ? 0 : 1;
  };
  // Each has a connection of its own, and a daemon takes only so many.
  const std::size_t lanes = std::min<std::size_t>(preload.paths.size(), 32);
  std::atomic<std::size_t> next = 0;
  ThreadTeam().run(
      lanes,
      [&](std::size_t /*lane*/) {
        for (std::size_t index = 0; (index = next++) < preload.paths.size();) load(index);
      },
      [] {});
  if (preload.paths.size() > 1)
    fmt::print("Done with {} paths in {:.2f} s.\n", preload.paths.size() - failed, clock.seconds());
  if (failed > 0)
    throw Error(ErrorCode::unreadable, fmt::format("{} of {} paths failed", failed, preload.paths.size()));
}

}  // namespace brickcache
