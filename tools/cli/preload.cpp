#include <fmt/format.h>

#include <deque>
#include <nlohmann/json.hpp>

#include "proto/sweep.h"
#include "tools/cli/commands.h"
#include "tools/common/deriving.h"
#include "tools/common/interrupt.h"
#include "tools/common/progress.h"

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

}  // namespace

void run_derive(const VolumeCall& call) {
  const OpenLevel level(call);
  catch_interrupts();
  const double seconds =
      seconds_for([&] { ranges_of(level.volume, coarsest_bricks(level.volume, kPreloadPriority), true); });
  fmt::print("All {} levels are ready, after {:.2f} s.\n", level.volume.info().levels.size(), seconds);
}

void run_preload(const VolumeCall& call, const Region& region, Target target, std::size_t volumes_so_far) {
  const OpenLevel level(call);
  const LevelInfo& info = level.info();
  const BrickBox bricks = level.brick().covering(region.within(info.shape));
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
        to_gpu ? "" : " or compress", to_gpu ? "--gpu-memory" : "--host-memory");
  }

  if (total * volumes_so_far > capacity && total * (volumes_so_far - 1) <= capacity && volumes_so_far > 1)
    fmt::print(stderr, "From here on these volumes exceed {}, so the first may not stay.\n", tier);
  catch_interrupts();
  const Sweep sweep = Sweep::for_reading(info, level.brick(), bricks);
  const std::size_t in_flight = sweep.stages_in_flight(info);
  const BatchOptions options{true, level.patience(in_flight * sweep.stage_bricks())};
  Progress progress(total * brick_bytes);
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
    batches.push_back(
        level.volume.preload(requests_for(stage, level.index, kPreloadPriority), target, options));
  });
  finish_until(0);

  progress.clear();
  const double seconds = progress.seconds();
  const std::uint64_t bytes = tally.loaded * brick_bytes;
  fmt::print("Loaded {} bricks ({}) into {} in {:.2f} s ({}/s, counting any that were there).\n",
             tally.loaded, size_text(bytes), tier, seconds,
             size_text(static_cast<std::uint64_t>(static_cast<double>(bytes) / seconds)));
  if (tally.zero > 0) fmt::print("Another {} are zero, and take no room.\n", tally.zero);
  if (tally.loaded > capacity && to_gpu) fmt::print("Only the last {} or so are still there.\n", capacity);
  if (tally.loaded > capacity && !to_gpu) {
    fmt::print("{}\n", evictions() == evictions_before
                           ? "They all fit, compressed."
                           : "Blocks were evicted to make room, so the first may be gone.");
  }
  if (tally.first_failure) {
    throw Error(tally.first_failure->code(), fmt::format("{} of {} bricks failed. The first: {}",
                                                         tally.failed, total, tally.first_failure->what()));
  }
}

}  // namespace brickcache
