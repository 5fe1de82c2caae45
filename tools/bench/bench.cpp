#include "tools/bench/bench.h"

#include <fmt/format.h>

#include <fstream>
#include <thread>

#include "proto/sweep.h"
#include "tools/bench/scripts.h"
#include "tools/common/interrupt.h"
#include "tools/common/parallel.h"
#include "tools/common/stopwatch.h"
#include "tools/common/terminal_text.h"

namespace brickcache {
namespace {

std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "unknown";
}

/// Every figure but the lists of rounds, one to a line.
void print_figures(const Report& report) {
  for (const auto& [section, figures] : report.items()) {
    fmt::print("{}\n", section);
    if (figures.empty()) continue;
    const Report flat = figures.flatten();
    for (const auto& [name, value] : flat.items()) {
      if (name.find("/rounds/") != std::string::npos) continue;
      fmt::print("  {:<52} {}\n", name.substr(1),
                 value.is_number_float() ? fmt::format("{:.3g}", value.get<double>())
                 : value.is_string()     ? value.get<std::string>()
                                         : value.dump());
    }
  }
}

}  // namespace

std::vector<Lease> finish(Batch batch) {
  std::vector<Lease> leases;
  while (!batch.done()) {
    throw_if_interrupted();
    for (BrickResult& result : batch.wait_for(kInterruptLatency)) {
      if (result.error) throw Error(*result.error);
      leases.push_back(std::move(result.lease));
    }
  }
  return leases;
}

void verify_camera(const std::vector<Lease>& leases, VoxelCoord shape, const Pattern& pattern) {
  parallel_for(leases.size(), [&](std::size_t i) {
    const std::vector<std::uint16_t> expected = sample(pattern, shape, leases[i].extent());
    std::vector<std::uint16_t> got(expected.size());
    leases[i].copy_to_host(std::as_writable_bytes(std::span(got)));
    if (got != expected)
      throw Error(ErrorCode::system, "wrong voxels in the brick at " + to_string(leases[i].extent()));
  });
}

std::uint64_t figure_of(const Client& client, const char* pointer) {
  return Report::parse(client.stats_json()).at(Report::json_pointer(pointer));
}

Report summary_of(const std::vector<double>& rounds) {
  return {{"median", quantile(rounds, 0.5)}, {"rounds", rounds}};
}

int wait_for(ChildProcess& process) {
  for (; process.running(); std::this_thread::sleep_for(std::chrono::milliseconds(2))) throw_if_interrupted();
  return process.wait();
}

std::string gpu_ordinal_of(const BenchCall& call) {
  const std::size_t colon = call.device.find(':');
  return colon == std::string::npos ? "0" : call.device.substr(colon + 1);
}

Report run_script(const BenchCall& call, const char* script, const std::string& variable,
                  const std::vector<std::string>& arguments, fmt::format_string<std::string> part) {
  const TemporaryFolder folder(call.folder);
  write_scripts(folder / "");
  // The peers keep their chunk buffers from one chunk to the next, as the daemon's readers do.
  std::vector<std::string> command{"/usr/bin/env",
                                   "MALLOC_MMAP_THRESHOLD_=33554432",
                                   "MALLOC_TRIM_THRESHOLD_=1073741824",
                                   variable,
                                   call.python,
                                   folder / script};
  command.insert(command.end(), arguments.begin(), arguments.end());
  ChildProcess python(command, folder / "output", folder / "errors");
  if (wait_for(python) == 0) return Report::parse(contents_of(folder / "output"));
  const std::string errors = contents_of(folder / "errors");
  const std::size_t missing = errors.rfind("No module named");
  if (missing == std::string::npos) throw Error(ErrorCode::system, "Python failed:\n" + errors);
  fmt::print(stderr, "Leaving out {}.\n",
             fmt::format(part, errors.substr(missing, errors.find('\n', missing) - missing)));
  return {};
}

void wait_until_pinned(const Client& client) {
  while (figure_of(client, "/host/segments_pinning") > 0) std::this_thread::sleep_for(kInterruptLatency);
}

void load_to_host(const OpenLevel& open, std::uint16_t level, const BrickBox& bricks, bool packed) {
  Sweep::for_reading(open.volume.info().levels[level], open.brick(), open.volume.bricks(level) & bricks)
      .for_each([&](const BrickBox& stage) {
        finish(open.volume.preload(
            requests_for(stage, level, static_cast<Priority>(kPreloadPriority + (packed ? 0 : 1))),
            Target::host, {true, std::chrono::hours(1)}));
      });
  wait_until_pinned(open.client);
}

void run_bench(BenchCall call) {
  catch_interrupts();
  Report report{{"ratios", Report::object()}};
  const DeviceInfo device =
      Client(PrivateDaemon({"--device", call.device, "--gpu-memory", "16M"}).socket()).daemon().device;
  const bool on_gpu = call.on_gpu = device.backend == BackendKind::cuda;
  // Without a GPU the slots come out of host memory too.
  if (call.volume_bytes == 0) call.volume_bytes = on_gpu ? 4 * kGiB : kGiB;
  report["hardware"] = {{"backend", name_of(device.backend)},
                        {"device", device.name},
                        {"cpu", cpu_name()},
                        {"cores", std::thread::hardware_concurrency()}};
  std::vector<std::string> failed;
  const auto run = [&](const char* part, void (*measure)(const BenchCall&, Report&)) {
    if (!call.only.empty() && std::ranges::count(call.only, part) == 0) return;
    // Nothing is kept of a part that fails: its last check may be the one that voids it.
    Report with_part = report;
    try {
      measure(call, with_part);
      report = std::move(with_part);
    } catch (const std::exception& error) {
      throw_if_interrupted();
      fmt::print(stderr, "The part {} failed: {}\n", part, terminal_text(error.what()));
      report["failures"][part] = error.what();
      failed.emplace_back(part);
    }
  };
  run("upload", bench_uploads);
  run("cold", bench_cold);
  run("chunks", bench_chunks);
  run("disk", bench_disk);
  run("cores", bench_cores);
  run("sweep", bench_sweeps);
  if (on_gpu) run("latency", bench_latency);
  if (on_gpu) run("render", bench_rendering);
  if (on_gpu) run("flight", bench_flight);
  if (!call.python.empty()) run("python", bench_python);
  if (!call.python.empty()) run("training", bench_training);
  if (!call.python.empty()) run("in_core", bench_in_core);
  if (!call.python.empty()) run("everyday", bench_everyday);
  const Report ratios = report["ratios"];
  report.erase("ratios");
  report["ratios"] = ratios;
  if (call.json) {
    fmt::print("{}\n", report.dump(2, ' ', false, Report::error_handler_t::replace));
  } else {
    report.erase("failures");
    print_figures(report);
  }
  if (!failed.empty())
    throw Error(ErrorCode::system, fmt::format("these parts failed: {}", fmt::join(failed, ", ")));
}

}  // namespace brickcache
