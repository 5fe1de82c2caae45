// Bricks from a compressed file into slots, beside the peers and the bare decoders.
#include <fmt/format.h>
#include <libdeflate.h>
#include <lz4.h>

#include "tools/bench/cold_subject.h"
#include "tools/common/parallel.h"
#include "tools/common/stopwatch.h"
#include "util/handle.h"
#include "util/os/thread_team.h"

namespace brickcache {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{2} * 64 * 64 * 64;
constexpr std::array kHdf5Codecs{std::pair{"gzip", Compression::shuffle_gzip},
                                 std::pair{"lz4", Compression::shuffle_lz4}};

/// The same chunks through liblz4 or libdeflate, from memory to memory, with nothing else done to them.
class BareDecoder {
 public:
  BareDecoder(VoxelCoord shape, Compression compression) : gzip_(compression == Compression::shuffle_gzip) {
    const BrickFormat format{64, 0};
    shape.z = std::min<std::int64_t>(shape.z, 1024);
    const std::vector<BrickRequest> chunks = requests_for(format.covering({{}, shape}));
    compressed_.resize(chunks.size());
    decoded_.resize(chunks.size() * kChunkBytes);
    parallel_for(chunks.size(), [&](std::size_t i) {
      compressed_[i] = (gzip_ ? shuffle_and_gzip
                              : shuffle_and_lz4)(sample(photon_pattern, shape, format.core(chunks[i].at)));
    });
  }

  double rate() {
    const auto decode = [&](std::size_t i) {
      if (!decodes(compressed_[i], &decoded_[i * kChunkBytes]))
        throw Error(ErrorCode::system, "a chunk does not decode");
    };
    // A chunk counts as the brick that it makes, as for the daemon and the peers.
    return gigabytes_per_second(2 * BrickFormat().voxels() * compressed_.size(),
                                seconds_for([&] { parallel_for(compressed_.size(), decode); }));
  }

 private:
  bool decodes(const std::vector<std::uint8_t>& in, char* out) const {
    if (!gzip_) {
      return LZ4_decompress_safe(reinterpret_cast<const char*>(in.data()), out, static_cast<int>(in.size()),
                                 kChunkBytes) == kChunkBytes;
    }
    thread_local const Handle<libdeflate_decompressor*> state(libdeflate_alloc_decompressor(),
                                                              libdeflate_free_decompressor);
    return libdeflate_zlib_decompress(state.get(), in.data(), in.size(), out, kChunkBytes, nullptr) ==
           LIBDEFLATE_SUCCESS;
  }

  bool gzip_;
  std::vector<std::vector<std::uint8_t>> compressed_;
  std::vector<char> decoded_;
};

/// Each round starts a daemon. "brickcache" is its first load, and "again" the next.
Report our_rates(const BenchCall& call, const std::string& path, VoxelCoord shape, bool again,
                 int cores = CPU_SETSIZE) {
  std::vector<double> first;
  std::vector<double> second;
  for (int round = 0; round < std::min(call.rounds, 3); ++round) {
    std::optional<FewerCores> fewer(cores);
    ColdSubject subject(call, shape);
    fewer.reset();
    first.push_back(subject.load(path, cores).rate);
    if (again) second.push_back(subject.load(path).rate);
  }
  Report rates{{"brickcache", summary_of(first)}};
  if (again) rates["again"] = summary_of(second);
  return rates;
}

double over_best_peer(const Report& rates, const char* ours, std::string_view way = "") {
  double best = 0;
  for (const auto& [name, rate] : rates.at("peers").items())
    best = std::max(best, name.ends_with(way) ? rate.get<double>() : 0);
  return rates.at(ours).at("median").get<double>() / best;
}

/// The peers' run writes the Zarr.
void bench_cold_zstd(const BenchCall& call, const TemporaryFolder& folder, VoxelCoord shape, Report& report) {
  fmt::print(stderr, "Loading a zstd Zarr into an empty cache.\n");
  const Report peers = time_peers(call, folder / "cold.h5", "zstd", true);
  Report& rates = report["cold"]["zstd"]["gigabytes_per_second"] =
      our_rates(call, folder / "zstd.zarr", shape, true);
  rates["peers"] = peers;
  const Report ratios{{"cold_zstd_vs_peer", over_best_peer(rates, "brickcache")},
                      {"again_zstd_vs_peer", over_best_peer(rates, "again")}};
  report["ratios"].update(ratios);
}

}  // namespace

void bench_cold(const BenchCall& call, Report& report) {
  const VoxelCoord shape = cold_shape(call.volume_bytes);
  report["cold"]["shape"] = shape_text(shape);
  Report& ratios = report["ratios"];
  for (const auto& [codec, compression] : kHdf5Codecs) {
    fmt::print(stderr, "Loading a {} file into an empty cache.\n", codec);
    const bool lz4 = compression == Compression::shuffle_lz4;
    const TemporaryFolder folder(call.folder);
    const std::string path = folder / "cold.h5";
    write_volume(path, shape, photon_pattern, compression);
    Report& figures = report["cold"][codec];
    figures["compression"] =
        static_cast<double>(bytes_of(shape)) / static_cast<double>(std::filesystem::file_size(path));
    Report rates = our_rates(call, path, shape, lz4);
    const double ours = rates["brickcache"]["median"];
    if (lz4) ratios["first_load_vs_warmed"] = ours / rates["again"]["median"].get<double>();
    BareDecoder bare(shape, compression);
    std::vector<double> decode(static_cast<std::size_t>(call.rounds));
    std::ranges::generate(decode, [&] { return bare.rate(); });
    rates["decode"] = summary_of(decode);
    ratios[fmt::format("cold_{}_vs_decode", codec)] = ours / quantile(decode, 0.5);
    figures["gigabytes_per_second"] = rates;
    const Report peers = call.python.empty() ? Report() : time_peers(call, path, lz4 ? "lz4" : "zlib", false);
    if (peers.empty()) continue;
    figures["gigabytes_per_second"]["peers"] = rates["peers"] = peers;
    ratios[fmt::format("cold_{}_vs_peer", codec)] = over_best_peer(rates, "brickcache");
    ratios[fmt::format("cold_{}_vs_peer_by_bricks", codec)] = over_best_peer(rates, "brickcache", "_bricks");
    if (usable_cores() > 4) {
      Report on_four = our_rates(call, path, shape, false, 4);
      const FewerCores four(4);
      on_four["peers"] = time_peers(call, path, lz4 ? "lz4" : "zlib", true);
      figures["on_four_cores"] = on_four;
      ratios["cold_four_cores_vs_peer"] =
          std::min(over_best_peer(on_four, "brickcache"), ratios.value("cold_four_cores_vs_peer", 1e9));
    }
    if (lz4) bench_cold_zstd(call, folder, shape, report);
  }
}

void bench_chunks(const BenchCall& call, Report& report) {
  fmt::print(stderr, "Loading files of other chunks, with and without decoding on the GPU.\n");
  const VoxelCoord shape = cold_shape(call.volume_bytes);
  const TemporaryFolder folder(call.folder);
  const std::string path = folder / "chunks.h5";
  double worst = INFINITY;
  for (const auto& [codec, compression] : kHdf5Codecs) {
    for (const VoxelCoord chunk :
         {VoxelCoord::all(32), VoxelCoord::all(64), VoxelCoord::all(128), VoxelCoord{1, shape.y, shape.x}}) {
      write_volume(path, shape, photon_pattern, compression, chunk);
      const ColdLoad usual = ColdSubject(call, shape).load(path);
      const ColdLoad on_cpu = ColdSubject(call, shape, {"--decode-memory", "0"}).load(path);
      const auto figures_of = [](const ColdLoad& load) {
        return Report{{"gigabytes_per_second", load.rate},
                      {"cpu_seconds_per_gigabyte", load.cpu_seconds_per_gigabyte},
                      {"gpu_share", load.gpu_share}};
      };
      report["chunks"][codec][shape_text(chunk)] = {{"default", figures_of(usual)},
                                                    {"cpu_alone", figures_of(on_cpu)}};
      worst = std::min(worst, usual.rate / on_cpu.rate);
    }
  }
  report["ratios"]["worst_chunks_vs_cpu_alone"] = worst;
}

void bench_cores(const BenchCall& call, Report& report) {
  fmt::print(stderr, "Loading a gzip file with fewer cores.\n");
  const VoxelCoord shape = cold_shape(call.volume_bytes / 2);
  const TemporaryFolder folder(call.folder);
  write_volume(folder / "cores.h5", shape, photon_pattern, Compression::shuffle_gzip);
  for (int cores = 1; std::cmp_less_equal(cores, usable_cores()); cores *= 2) {
    std::optional<FewerCores> fewer(cores);
    ColdSubject subject(call, shape);
    fewer.reset();
    report["cores"]["gigabytes_per_second"][std::to_string(cores)] =
        subject.load(folder / "cores.h5", cores).rate;
  }
}

}  // namespace brickcache
