// Runs patches.py against a daemon that has the whole volume in its slots.
#include <cmath>

#include "tools/bench/bench.h"

namespace brickcache {

void bench_python(const BenchCall& call, Report& report) {
  const std::int64_t cube = std::lround(std::cbrt(static_cast<double>(call.volume_bytes) / 4));
  const VoxelCoord shape = VoxelCoord::all(std::max<std::int64_t>(cube / 64, 2) * 64);
  const TemporaryFolder folder(call.folder);
  const std::string path = folder / "volume.h5";
  fmt::print(stderr, "Timing patches from Python, out of a generated volume of {}.\n",
             size_text(bytes_of(shape)));
  write_volume(path, shape, camera_pattern, Compression::shuffle_lz4);
  PrivateDaemon daemon({"--device", call.device, "--gpu-memory",
                        size_argument(bytes_of(shape) * 11 / 8 + 8 * kMiB), "--host-memory",
                        size_argument(bytes_of(shape) / 4 + 64 * kMiB)});
  const OpenLevel level({daemon.socket(), {path}});
  finish(level.volume.preload(requests_for(level.bricks), Target::gpu, {true, std::chrono::hours(1)}));
  const std::uint64_t misses = figure_of(level.client, "/gpu/misses");

  const Report measured =
      run_script(call, "patches.py", "BRICKCACHE_SOCKET=" + daemon.socket(),
                 {path, call.on_gpu ? "cuda:" + gpu_ordinal_of(call) : "cpu", std::to_string(call.rounds),
                  std::to_string(daemon.process().pid())},
                 "the patches: {}. They need brickcache, h5py, hdf5plugin, tensorstore and PyTorch");
  if (measured.is_null()) return;
  if (figure_of(level.client, "/gpu/misses") != misses)
    throw Error(ErrorCode::system, "the run is void: not every brick was in a slot");
  Report& section = report["python"];
  section["shape"] = shape_text(shape);
  for (const auto& [name, rounds] : measured.at("rates").items())
    section["patches_per_second"][name] = summary_of(rounds.get<std::vector<double>>());
  section["bytes_of_four_processes"] = measured.at("memory");
  const auto rate = [&](const char* name) {
    return section["patches_per_second"][name]["median"].get<double>();
  };
  report["ratios"]["python_patches_vs_peer"] =
      rate("brickcache") / std::max(rate("h5py"), rate("tensorstore"));
}

}  // namespace brickcache
