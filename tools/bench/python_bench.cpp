// Patches and scans into PyTorch tensors: from the slots, from host memory, and from the files.
#include <cmath>

#include "tools/bench/bench.h"

namespace brickcache {
namespace {

struct GeneratedVolume {
  explicit GeneratedVolume(const BenchCall& call)
      : shape(
            VoxelCoord::all(std::max<std::int64_t>(
                                std::lround(std::cbrt(static_cast<double>(call.volume_bytes) / 4)) / 64, 2) *
                            64)),
        folder(call.folder) {
    write_volume(path, shape, camera_pattern, Compression::shuffle_lz4);
  }

  VoxelCoord shape;
  TemporaryFolder folder;
  std::string path = folder / "volume.h5";
};

std::uint64_t scans_for(const BenchCall& call) {
  return 160 * call.volume_bytes / (4 * kGiB);
}

std::string torch_device(const BenchCall& call) {
  return call.on_gpu ? "cuda:" + gpu_ordinal_of(call) : "cpu";
}

/// With `memory`, of four processes too.
Report time_patches(const BenchCall& call, const GeneratedVolume& volume, PrivateDaemon& daemon,
                    bool memory) {
  return run_script(call, "patches.py", "BRICKCACHE_SOCKET=" + daemon.socket(),
                    {volume.path, torch_device(call), std::to_string(call.rounds),
                     memory ? std::to_string(daemon.process().pid()) : ""},
                    "the patches: {}. They need brickcache, h5py, hdf5plugin, tensorstore and PyTorch");
}

/// Sums up each reader's rounds in `section`, and returns our median over the best peer's.
double over_best_peer(const Report& rates, Report& section) {
  double best = 0;
  for (const auto& [name, rounds] : rates.items()) {
    section[name] = summary_of(rounds.get<std::vector<double>>());
    if (!name.starts_with("brickcache")) best = std::max(best, section[name]["median"].get<double>());
  }
  return section["brickcache"]["median"].get<double>() / best;
}

Report time_patches_from_host(const BenchCall& call) {
  const GeneratedVolume volume(call);
  const std::uint64_t bytes = bytes_of(volume.shape);
  PrivateDaemon daemon({"--device", call.device, "--gpu-memory", size_argument(std::max(bytes / 8, 8 * kMiB)),
                        "--host-memory", size_argument(2 * bytes + 64 * kMiB)});
  const OpenLevel level({daemon.socket(), {volume.path}});
  const VoxelCoord corner;
  const Patches one_of_each_chunk{{&corner, 1}, VoxelCoord::all(volume.shape.x / 64), VoxelCoord::all(64)};
  std::vector<std::byte> voxels(level.volume.bytes_of(one_of_each_chunk));
  level.volume.read(one_of_each_chunk, voxels);
  wait_until_pinned(level.client);
  const std::uint64_t decodes = figure_of(level.client, "/tiles/misses");
  Report measured = time_patches(call, volume, daemon, false);
  if (figure_of(level.client, "/tiles/misses") != decodes)
    throw Error(ErrorCode::system, "the run is void: not every chunk stayed in host memory");
  return measured;
}

}  // namespace

void bench_python(const BenchCall& call, Report& report) {
  fmt::print(stderr, "Timing patches from Python, out of the slots.\n");
  const GeneratedVolume volume(call);
  const std::uint64_t bytes = bytes_of(volume.shape);
  PrivateDaemon daemon({"--device", call.device, "--gpu-memory", size_argument(bytes * 11 / 8 + 8 * kMiB),
                        "--host-memory", size_argument(bytes / 4 + 64 * kMiB)});
  const OpenLevel level({daemon.socket(), {volume.path}});
  finish(level.volume.preload(requests_for(level.bricks), Target::gpu, {true, std::chrono::hours(1)}));
  const std::uint64_t misses = figure_of(level.client, "/gpu/misses");
  const Report measured = time_patches(call, volume, daemon, true);
  if (measured.is_null()) return;
  if (figure_of(level.client, "/gpu/misses") != misses)
    throw Error(ErrorCode::system, "the run is void: not every brick was in a slot");
  Report section{{"shape", shape_text(volume.shape)}};
  report["ratios"]["python_patches_vs_peer"] =
      over_best_peer(measured.at("rates"), section["patches_per_second"]);
  section["bytes_of_four_processes"] = measured.at("memory");
  report["python"] = section;
}

void bench_training(const BenchCall& call, Report& report) {
  fmt::print(stderr,
             "Timing patches from Python, out of host memory and out of files, and a set of scans.\n");
  const Report from_host = time_patches_from_host(call);
  if (from_host.is_null()) return;
  const TemporaryFolder folder(call.folder);
  const std::uint64_t scans = scans_for(call);
  Report rates = run_script(call, "training.py", "BRICKCACHE_SOCKET=",
                            {folder / "", std::to_string(call.volume_bytes), std::to_string(scans),
                             torch_device(call), std::to_string(call.rounds)},
                            "the training jobs: {}. They need nibabel and tifffile too");
  if (rates.is_null()) return;
  rates["patches_host_tier"] = from_host.at("rates");
  Report section{{"scans", scans}};
  for (const auto& [job, readers] : rates.items())
    report["ratios"][job + "_vs_peer"] = over_best_peer(readers, section["per_second"][job]);
  report["training"] = section;
}

void bench_in_core(const BenchCall& call, Report& report) {
  fmt::print(stderr, "Timing batches for training, beside a data set that is whole in tensors.\n");
  const TemporaryFolder folder(call.folder);
  const Report rates =
      run_script(call, "in_core.py", "BRICKCACHE_SOCKET=",
                 {folder / "", std::to_string(call.volume_bytes), std::to_string(scans_for(call)),
                  torch_device(call), std::to_string(call.rounds)},
                 "the comparison with tensors: {}. It needs brickcache, PyTorch, nibabel and MONAI");
  for (const auto& [job, feeds] : rates.items())
    report["ratios"][job] = over_best_peer(feeds, report["in_core"]["batches_per_second"][job]);
}

}  // namespace brickcache
