// The parts of `bench`. Each starts its own daemon. docs/performance.md gives their methods.
#pragma once

#include <nlohmann/json.hpp>

#include "tools/commands.h"
#include "tools/private_daemon.h"

namespace brickcache {

using Report = nlohmann::ordered_json;

/// Adds "upload" and its ratios.
void bench_uploads(const BenchCall& call, Report& report);

/// Adds "render" and its ratios. It needs a GPU.
void bench_rendering(const BenchCall& call, Report& report);

/// Waits for a batch, and throws its first error.
std::vector<Lease> finish(Batch batch);

std::uint64_t figure_of(const Client& client, const char* pointer);

/// Brings a level into the host pool, and waits until that is pinned.
void load_to_host(const OpenLevel& open, std::uint16_t level);

}  // namespace brickcache
