// The parts of `bench`. Each starts its own daemon. docs/performance.md gives their methods.
#pragma once

#include <nlohmann/json.hpp>

#include "tools/commands.h"
#include "tools/private_daemon.h"
#include "tools/render/canvas.h"

namespace brickcache {

using Report = nlohmann::ordered_json;

/// Adds "upload" and its ratios.
void bench_uploads(const BenchCall& call, Report& report);

/// Adds "render" and its ratios. It needs a GPU.
void bench_rendering(const BenchCall& call, Report& report);

/// Adds "latency" and its ratios. It needs a GPU.
void bench_latency(const BenchCall& call, Report& report);

/// Throws unless each brick holds its part of a volume of `noise_pattern`.
void verify_noise(const std::vector<Lease>& leases, VoxelCoord shape);

/// Of a uint16 volume. Throws if the view has to be coarser than the scene asks for.
SampleCounts draw_until_complete(Canvas& canvas, View& view, const Scene& scene);

/// Waits for a batch, and throws its first error.
std::vector<Lease> finish(Batch batch);

std::uint64_t figure_of(const Client& client, const char* pointer);

/// Brings a level into the host pool, and waits until that is pinned.
void load_to_host(const OpenLevel& open, std::uint16_t level);

}  // namespace brickcache
