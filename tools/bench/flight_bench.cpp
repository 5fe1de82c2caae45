// What streaming does to the frames of a flight.
#include <numbers>
#include <thread>

#include "tools/bench/bench.h"
#include "tools/bench/frames.h"

namespace brickcache {
namespace {

constexpr int kFramesPerRound = 120;
constexpr std::chrono::nanoseconds kFramePeriod{1'000'000'000 / 60};

/// A circle inside the volume in ten seconds, rising and falling, looking ahead.
Scene flight_scene(const VolumeInfo& info, int frame) {
  Look look = kBenchLook;
  // Light enough for 60 frames a second, which also leaves the least time to hide the streaming in.
  look.density = 8;
  look.step_voxels = 1;
  Scene scene = make_scene(look, kSpongeContrast, info, info.levels[0].box(), 0);
  const auto side = static_cast<float>(info.levels[0].shape.x);
  const float turn = 2 * std::numbers::pi_v<float> * static_cast<float>(frame) / 600;
  scene.eye =
      Float3{0.5F + 0.33F * std::cos(turn), 0.5F + 0.3F * std::sin(2 * turn), 0.5F + 0.33F * std::sin(turn)} *
      side;
  aim(scene, turn * 180 / std::numbers::pi_v<float> + 15, 25 * std::cos(2 * turn), 40);
  return scene;
}

void bench_streaming(const OpenLevel& open, Canvas& canvas, int frames, Report& report) {
  const VolumeInfo& info = open.volume.info();
  for (std::size_t level = info.levels.size(); level-- > 0;)
    load_to_host(open, static_cast<std::uint16_t>(level));
  View view(open.volume, {kBenchAtlasBytes});
  view.set_visible(visible_in(flight_scene(info, 0)));
  draw_until_complete(view, [&] { canvas.draw(view, VoxelType::uint16, flight_scene(info, 0)); });

  const std::uint64_t uploaded = figure_of(open.client, "/uploads/bytes");
  const std::uint64_t host_misses = figure_of(open.client, "/host/misses");
  std::vector<double> streaming;
  SampleCounts total;
  const Stopwatch flight;
  auto due = std::chrono::steady_clock::now();
  for (int frame = 0; frame < frames; ++frame) {
    std::this_thread::sleep_until(due += kFramePeriod);
    const Scene scene = flight_scene(info, frame);
    SampleCounts samples;
    // The status is timed too: it is where the frame's misses are sent.
    streaming.push_back(seconds_for([&] {
      samples = canvas.draw(view, VoxelType::uint16, scene);
      if (view.status().coarsening > 1) samples.at_wanted_level = 0;
    }));
    total.taken += samples.taken;
    total.at_wanted_level += samples.at_wanted_level;
  }
  const double flight_seconds = flight.seconds();
  const std::uint64_t streamed_bytes = figure_of(open.client, "/uploads/bytes") - uploaded;
  if (figure_of(open.client, "/host/misses") != host_misses) {
    throw Error(ErrorCode::system, "the run is void: not every block was in host memory");
  }

  std::vector<double> settled;
  for (int frame = 0; frame < frames; ++frame) {
    const Scene scene = flight_scene(info, frame);
    const auto draw = [&] { canvas.draw(view, VoxelType::uint16, scene); };
    draw_until_complete(view, draw);
    settled.push_back(seconds_for(draw));
  }
  const auto milliseconds = [](const std::vector<double>& seconds) {
    return Report{{"median", 1000 * quantile(seconds, 0.5)}, {"p99", 1000 * quantile(seconds, 0.99)}};
  };
  report["flight"] = {{"shape", shape_text(info.levels[0].shape)},
                      {"volume_bytes", 2 * info.levels[0].shape.product()},
                      {"slot_pool_bytes", figure_of(open.client, "/gpu/budget_bytes")},
                      {"atlas_bytes", kBenchAtlasBytes},
                      {"frames", frames},
                      {"frames_per_second", frames / flight_seconds},
                      {"streamed_bytes", streamed_bytes},
                      {"share_at_wanted_level",
                       static_cast<double>(total.at_wanted_level) / static_cast<double>(total.taken)},
                      {"streaming_ms", milliseconds(streaming)},
                      {"settled_ms", milliseconds(settled)}};
  report["ratios"]["streaming_p99_vs_settled"] = quantile(streaming, 0.99) / quantile(settled, 0.99);
}

}  // namespace

void bench_flight(const BenchCall& call, Report& report) {
  const std::int64_t side = flight_side(call);
  const auto bytes = static_cast<std::uint64_t>(2 * side * side * side);
  fmt::print(stderr, "Flying through a generated volume of {}.\n", size_text(bytes));
  const TemporaryFolder folder(call.folder);
  const std::string pool = std::to_string(bytes / 8);
  const PrivateDaemon daemon({"--device", call.device, "--gpu-memory", pool, "--quota", pool, "--host-memory",
                              size_argument(bytes * 9 / 4), "--cache-dir", folder / "cache"});
  write_volume(folder / "large.h5", VoxelCoord::all(side), sponge_pattern, Compression::none);
  const OpenLevel open({daemon.socket(), {folder / "large.h5"}});
  bench_streaming(open, *make_canvas(open.client.daemon().device), kFramesPerRound * call.rounds, report);
}

}  // namespace brickcache
