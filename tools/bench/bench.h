// The parts of `bench`. Each starts its own daemon. docs/performance.md gives their methods.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "proto/byte_size.h"
#include "proto/octree.h"
#include "tools/bench/command.h"
#include "tools/common/open_level.h"
#include "tools/harness/private_daemon.h"
#include "tools/harness/synthetic.h"

namespace brickcache {

using Report = nlohmann::ordered_json;

/// Adds "upload" and its ratios.
void bench_uploads(const BenchCall& call, Report& report);

/// These add "render" and "flight", and their ratios. They need a GPU.
void bench_rendering(const BenchCall& call, Report& report);
void bench_flight(const BenchCall& call, Report& report);

/// Of a cube of four times the size of the upload benchmark's volume.
inline std::int64_t flight_side(const BenchCall& call) {
  return 256 * std::llround(std::ceil(std::cbrt(2.0 * static_cast<double>(call.volume_bytes)) / 256 - 1e-6));
}

/// Adds "latency" and its ratios. It needs a GPU.
void bench_latency(const BenchCall& call, Report& report);

/// Each adds a section of its own name, and its ratios.
void bench_cold(const BenchCall& call, Report& report);
void bench_chunks(const BenchCall& call, Report& report);
void bench_disk(const BenchCall& call, Report& report);
void bench_cores(const BenchCall& call, Report& report);
void bench_sweeps(const BenchCall& call, Report& report);

/// Likewise, unless Python lacks a module.
void bench_python(const BenchCall& call, Report& report);
void bench_training(const BenchCall& call, Report& report);
void bench_in_core(const BenchCall& call, Report& report);
void bench_everyday(const BenchCall& call, Report& report);

/// The JSON that one of the scripts beside this file prints. Null if Python lacks a module, which `part` then
/// takes the name of.
Report run_script(const BenchCall& call, const char* script, const std::string& variable,
                  const std::vector<std::string>& arguments, fmt::format_string<std::string> part);

std::string gpu_ordinal_of(const BenchCall& call);

/// GB/s of slot bytes for each peer, from a file of `photon_pattern`. TensorStore reads a copy with this
/// compressor of Blosc's, which is left beside it as COMPRESSOR.zarr. Null if Python lacks a module.
Report time_peers(const BenchCall& call, const std::string& path, const std::string& compressor,
                  bool only_fastest_ways);

inline double gigabytes_per_second(std::uint64_t bytes, double seconds) {
  return static_cast<double>(bytes) / seconds / 1e9;
}

/// Of a uint16 volume.
inline std::uint64_t bytes_of(VoxelCoord shape) {
  return 2 * static_cast<std::uint64_t>(shape.product());
}

/// The rounds and their median.
Report summary_of(const std::vector<double>& rounds);

/// Its exit status. Throws if this process is interrupted first.
int wait_for(ChildProcess& process);

/// Throws unless each brick holds its part of a volume of the pattern.
void verify_camera(const std::vector<Lease>& leases, VoxelCoord shape,
                   const Pattern& pattern = camera_pattern);

/// Waits for a batch, and throws its first error.
std::vector<Lease> finish(Batch batch);

std::uint64_t figure_of(const Client& client, const char* pointer);

void wait_until_pinned(const Client& client);

/// Brings a level, or these bricks of it, into the host pool as blocks or `packed`, and waits until that is
/// pinned.
void load_to_host(const OpenLevel& open, std::uint16_t level, const BrickBox& bricks = NodeId::kAllBricks,
                  bool packed = false);

}  // namespace brickcache
