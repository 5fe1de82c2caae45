// Runs everyday.py, and sets each of our times against the best peer's.
#include <cmath>
#include <numeric>

#include "tools/bench/bench.h"

namespace brickcache {

void bench_everyday(const BenchCall& call, Report& report) {
  constexpr double kSocketSeconds = 0.2e-3;
  const std::uint64_t file_bytes = call.volume_bytes / 12;
  fmt::print(stderr, "Timing everyday reads from Python, out of generated files of {}.\n",
             size_text(file_bytes));
  const TemporaryFolder folder(call.folder);
  const Report seconds = run_script(
      call, "everyday.py", "BRICKCACHE_SOCKET=",
      {folder / "", std::to_string(file_bytes), call.on_gpu ? "cuda:" + gpu_ordinal_of(call) : "host",
       std::to_string(call.rounds)},
      "the everyday reads: {}. They need brickcache, h5py, nibabel, pydicom, tensorstore, tifffile and, "
      "with a GPU, PyTorch");
  if (seconds.is_null()) return;

  Report cells;
  std::vector<double> logarithms;
  std::pair<double, std::string> worst{INFINITY, ""};
  const auto compare = [&](const std::string& name, const Report& readers, const char* state) {
    std::pair<double, std::string> best{INFINITY, ""};
    for (const auto& [reader, times] : readers.items()) {
      if (reader != "brickcache") best = std::min(best, {times.at(state), reader});
    }
    const double ours = readers.at("brickcache").at(state);
    cells[Report::json_pointer("/" + name)] = {{"vs_peer", best.first / ours},
                                               {"ms", 1e3 * ours},
                                               {"peer_ms", 1e3 * best.first},
                                               {"peer", best.second}};
    logarithms.push_back(std::log(best.first / ours));
    worst = std::min(worst, {(best.first + kSocketSeconds) / ours, name});
  };
  for (const auto& [file, jobs] : seconds.items()) {
    for (const auto& [job, readers] : jobs.items()) {
      for (const char* state : {"cold", "warm"})
        compare(fmt::format("{}/{}/{}", file, job, state), readers, state);
    }
  }
  report["everyday"] = {{"file_bytes", file_bytes}, {"worst", worst.second}, {"cells", cells}};
  report["ratios"]["everyday_worst"] = worst.first;
  report["ratios"]["everyday_geomean"] =
      std::exp(std::reduce(logarithms.begin(), logarithms.end()) / static_cast<double>(logarithms.size()));
}

}  // namespace brickcache
