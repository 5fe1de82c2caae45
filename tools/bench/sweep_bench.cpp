// `preload` of a volume four times the host budget: how often it decodes a chunk, and what its size costs.
#include <fmt/format.h>

#include <fstream>

#include "tools/bench/bench.h"
#include "tools/common/stopwatch.h"

namespace brickcache {
namespace {

/// Of a process and its children, with each shared page counted once.
std::uint64_t resident_bytes(pid_t pid) {
  std::ifstream rollup(fmt::format("/proc/{}/smaps_rollup", pid));
  std::uint64_t bytes = 0;
  for (std::string word; rollup >> word && word != "Pss:";) {
  }
  rollup >> bytes;
  bytes *= kKiB;
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", pid));
  for (pid_t child = 0; children >> child;) bytes += resident_bytes(child);
  return bytes;
}

/// The real command, against a daemon that has just started.
Report preload(const BenchCall& call, const std::string& path, const char* target, std::uint64_t host_bytes) {
  const TemporaryFolder folder(call.folder);
  PrivateDaemon daemon({"--device", call.device, "--gpu-memory", size_argument(host_bytes), "--host-memory",
                        size_argument(host_bytes)});
  const Stopwatch clock;
  ChildProcess command(
      {sibling_program("brickcache"), "preload", path, "--to", target, "--socket", daemon.socket()},
      folder / "log", folder / "log");
  if (wait_for(command) != 0)
    throw Error(ErrorCode::system, "preload failed:\n" + contents_of(folder / "log"));
  const double seconds = clock.seconds();

  const OpenLevel open({daemon.socket(), {path}});
  const LevelInfo& level = open.info();
  const Grid<struct ChunkUnit> chunks{level.chunk.value_or(level.shape)};
  const Report figures{
      {"seconds", seconds},
      {"memory_bytes", resident_bytes(daemon.process().pid())},
      {"decodes_per_chunk", static_cast<double>(figure_of(open.client, "/tiles/misses")) /
                                static_cast<double>(chunks.cells_touching(level.box()).count())}};
  // The last of it is still cached.
  const BrickBox corner{open.bricks.hi - BrickCoord{2, 4, 4}, open.bricks.hi};
  verify_camera(finish(open.volume.acquire_async(requests_for(corner))), level.shape);
  return figures;
}

}  // namespace

void bench_sweeps(const BenchCall& call, Report& report) {
  const std::int64_t side = call.volume_bytes >= 4 * kGiB     ? 2048
                            : call.volume_bytes >= 512 * kMiB ? 1024
                                                              : 512;
  const VoxelCoord shape = VoxelCoord::all(side);
  const std::uint64_t host_bytes = bytes_of(shape) / 4;
  fmt::print(stderr, "Preloading {} through a host budget of {}.\n", size_text(bytes_of(shape)),
             size_text(host_bytes));
  const TemporaryFolder folder(call.folder);
  const std::string path = folder / "swept.h5";
  Report sweep{{"shape", shape_text(shape)}, {"host_budget_bytes", host_bytes}};
  double worst = 0;
  for (const auto& [name, chunk] : {std::pair{"cubes", VoxelCoord::all(64)}, {"slices", {1, side, side}}}) {
    write_volume(path, shape, camera_pattern, Compression::shuffle_lz4, chunk);
    for (const char* target : {"gpu", "host"}) {
      const Report figures = sweep[fmt::format("{}_to_{}", name, target)] =
          preload(call, path, target, host_bytes);
      worst = std::max(worst, figures.at("decodes_per_chunk").get<double>());
    }
  }
  write_volume(path, {side * 2 / 5, side / 2, side / 2}, camera_pattern, Compression::shuffle_lz4);
  const Report tenth = sweep["tenth_to_gpu"] = preload(call, path, "gpu", host_bytes);
  const auto growth = [&](const char* figure) {
    return sweep["cubes_to_gpu"][figure].get<double>() / tenth.at(figure).get<double>();
  };
  report["sweep"] = sweep;
  report["ratios"].update({{"decodes_per_chunk", worst},
                           {"time_at_ten_times", growth("seconds")},
                           {"memory_at_ten_times", growth("memory_bytes")}});
}

}  // namespace brickcache
