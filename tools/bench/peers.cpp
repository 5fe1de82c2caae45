// Runs peers.py, and checks the bricks that it delivered.
#include <fmt/format.h>

#include <map>
#include <numeric>

#include "tools/bench/bench.h"
#include "tools/common/interrupt.h"
#include "tools/common/parallel.h"

namespace brickcache {
namespace {

/// Each voxel is weighted by its place in its brick, and each brick by its own.
std::uint64_t checksum_of_bricks(BrickCoord grid) {
  static std::map<std::tuple<std::int64_t, std::int64_t, std::int64_t>, std::uint64_t> known;
  std::uint64_t& checksum = known[{grid.z, grid.y, grid.x}];
  if (checksum != 0) return checksum;
  const std::vector<BrickRequest> bricks = requests_for({{}, grid});
  const BrickFormat format;
  std::vector<std::uint64_t> sums(bricks.size());
  parallel_for(bricks.size(), [&](std::size_t i) {
    const std::vector<std::uint16_t> voxels =
        sample(photon_pattern, format.core(BrickBox{{}, grid}).hi, format.extent(bricks[i].at));
    std::uint64_t sum = 0;
    for (std::uint32_t at = 0; at < voxels.size(); ++at) sum += std::uint64_t{voxels[at]} * (at % 251 + 1);
    sums[i] = sum * (i + 1);
  });
  return checksum = std::reduce(sums.begin(), sums.end());
}

}  // namespace

Report time_peers(const BenchCall& call, const std::string& path, const std::string& compressor,
                  bool only_fastest_ways) {
  const Report runs =
      run_script(call, "peers.py", "BRICKCACHE_SOCKET=",
                 {path, compressor, only_fastest_ways ? "chunks,rows" : "bricks,chunks,rows",
                  call.on_gpu ? gpu_ordinal_of(call) : "host", std::to_string(std::min(call.rounds, 3))},
                 "the peers: {}. They need h5py, hdf5plugin, tensorstore and CuPy");
  Report rates;

  for (const Report& run : runs) {
    const auto grid = BrickCoord::per_axis([&](int i) { return run.at("grid").at(i).get<std::int64_t>(); });
    const std::string name = run.at("peer").get<std::string>() + "_" + run.at("way").get<std::string>();
    if (run.at("checksum") != checksum_of_bricks(grid))
      throw Error(ErrorCode::system, "wrong voxels from " + name);
    rates[name] = gigabytes_per_second(2 * BrickFormat().voxels() * grid.product(), run.at("seconds"));
  }
  return rates;
}

}  // namespace brickcache
