// Bricks from a compressed file into slots, beside the peers, the bare decoders and the disk.
#include <fcntl.h>
#include <fmt/format.h>
#include <libdeflate.h>
#include <lz4.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <thread>

#include "tools/bench/bench.h"
#include "tools/common/interrupt.h"
#include "tools/common/parallel.h"
#include "tools/common/stopwatch.h"
#include "util/os/descriptor.h"
#include "util/os/mapping.h"

namespace brickcache {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{2} * 64 * 64 * 64;

/// A daemon whose slots hold the whole volume.
class ColdSubject {
 public:
  /// Its host pool does not.
  ColdSubject(const BenchCall& call, VoxelCoord shape)
      : ColdSubject(shape, {"--device", call.device, "--gpu-memory", size_argument(bytes_of(shape) * 3 / 2),
                            "--quota", size_argument(2 * bytes_of(shape)), "--host-memory",
                            size_argument(bytes_of(shape))}) {}

  ColdSubject(VoxelCoord shape, const std::vector<std::string>& options)
      : shape_(shape), daemon_(options), client_(daemon_.socket()) {}

  /// Seconds from opening the file until the last lease is in hand. The file's time is changed first, so the
  /// daemon takes it for a new one.
  double load(const std::string& path) {
    std::filesystem::last_write_time(path, std::filesystem::file_time_type::clock::now());
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    const std::vector<BrickRequest> all = requests_for(client_.daemon().brick.covering({{}, shape_}));
    const std::uint64_t misses = figure_of(client_, "/host/misses");
    const Stopwatch clock;
    const Volume volume = client_.open({path});
    std::vector<Lease> leases = finish(volume.acquire_async(all, {true, std::chrono::hours(1)}));
    const double seconds = clock.seconds();
    if (figure_of(client_, "/host/misses") - misses != all.size())
      throw Error(ErrorCode::system, "the run is void: not every brick came from the file");
    verify_camera(leases, volume.info().levels[0].shape);
    release_all(leases);
    wait_until_pinned(client_);
    return seconds;
  }

  double rate(const std::string& path) {
    const BrickFormat brick = client_.daemon().brick;
    return gigabytes_per_second(2 * brick.voxels() * brick.covering({{}, shape_}).count(), load(path));
  }

 private:
  VoxelCoord shape_;
  PrivateDaemon daemon_;
  Client client_;
};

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
                              : shuffle_and_lz4)(sample(camera_pattern, shape, format.core(chunks[i].at)));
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

/// False if the file stays in memory, as on a tmpfs.
bool drop_from_page_cache(const Descriptor& file) {
  if (!file || ::fsync(file.get()) != 0) throw_errno("cannot flush the generated volume");
  ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  const Mapping mapping(file, Mapping::Access::read);
  std::vector<unsigned char> pages(mapping.bytes().size() / static_cast<std::size_t>(::getpagesize()) + 1);
  if (::mincore(mapping.data(), mapping.bytes().size(), pages.data()) != 0)
    throw_errno("cannot see the page cache");
  return std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; }) <=
         std::ssize(pages) / 100;
}

/// Each thread reads one stretch of the file, in large pieces.
double seconds_to_read(const Descriptor& file, std::uint64_t bytes, std::size_t threads) {
  constexpr std::size_t kPieceBytes = 4 * kMiB;
  const std::uint64_t share = round_up(bytes / threads + 1, kPieceBytes);
  const Stopwatch clock;
  parallel_for(threads, [&](std::size_t part) {
    std::vector<char> piece(kPieceBytes);
    for (std::uint64_t at = part * share; at < (part + 1) * share; at += kPieceBytes) {
      if (::pread(file.get(), piece.data(), piece.size(), static_cast<off_t>(at)) < 0)
        throw_errno("cannot read the generated volume");
    }
  });
  return clock.seconds();
}

/// A daemon, with its readers, that may use only so many of this process's cores.
Report rates_by_cores(const BenchCall& call, const std::string& path, VoxelCoord shape) {
  cpu_set_t all;
  if (::sched_getaffinity(0, sizeof all, &all) != 0) throw_errno("cannot count the cores");
  Report rates;
  for (int cores = 1; cores <= CPU_COUNT(&all); cores *= 2) {
    cpu_set_t some = all;
    for (int core = CPU_SETSIZE - 1; CPU_COUNT(&some) > cores; --core) CPU_CLR(core, &some);
    if (::sched_setaffinity(0, sizeof some, &some) != 0) throw_errno("cannot choose cores");
    ColdSubject subject(call, shape);
    ::sched_setaffinity(0, sizeof all, &all);
    subject.load(path);
    rates[std::to_string(cores)] = subject.rate(path);
  }
  return rates;
}

/// With default budgets. Each round starts a daemon, whose third load counts as warmed.
double first_load_over_warmed(const BenchCall& call, const std::string& path, VoxelCoord shape,
                              Report& rates) {
  std::vector<double> first;
  std::vector<double> warmed;
  for (int round = 0; round < std::min(call.rounds, 3); ++round) {
    ColdSubject subject(shape, {"--device", call.device});
    first.push_back(subject.rate(path));
    subject.load(path);
    warmed.push_back(subject.rate(path));
  }
  rates["default_budgets"] = {{"first", summary_of(first)}, {"warmed", summary_of(warmed)}};
  return quantile(first, 0.5) / quantile(warmed, 0.5);
}

VoxelCoord cold_shape(std::uint64_t bytes) {
  const std::int64_t side = bytes >= 2 * kGiB ? 1024 : 512;
  return {256 * ceil_div(static_cast<std::int64_t>(bytes), side * side * 256 * 2), side, side};
}

}  // namespace

void bench_cold(const BenchCall& call, Report& report) {
  const VoxelCoord shape = cold_shape(call.volume_bytes);
  Report& cold = report["cold"];
  cold["shape"] = shape_text(shape);
  Report ratios;
  for (const auto& [codec, compression] :
       {std::pair{"gzip", Compression::shuffle_gzip}, {"lz4", Compression::shuffle_lz4}}) {
    fmt::print(stderr, "Loading a {} file into an empty cache.\n", codec);
    const TemporaryFolder folder(call.folder);
    const std::string path = folder / "cold.h5";
    write_volume(path, shape, camera_pattern, compression);
    const auto file_bytes = static_cast<double>(std::filesystem::file_size(path));
    Report figures{{"compression", static_cast<double>(bytes_of(shape)) / file_bytes}};
    Report rates;
    {
      ColdSubject subject(call, shape);
      rates["just_started"] = subject.rate(path);
      subject.load(path);  // Its readers meet the rest of the pool.
      BareDecoder bare(shape, compression);
      std::vector<double> ours;
      std::vector<double> decode;
      for (int round = 0; round < call.rounds; ++round) {
        ours.push_back(subject.rate(path));
        decode.push_back(bare.rate());
      }
      rates["brickcache"] = summary_of(ours);
      rates["decode"] = summary_of(decode);
      ratios[fmt::format("cold_{}_vs_decode", codec)] = quantile(ours, 0.5) / quantile(decode, 0.5);
    }
    // Without a GPU the default slots are too few.
    if (call.on_gpu && compression == Compression::shuffle_lz4)
      ratios["first_load_vs_warmed"] = first_load_over_warmed(call, path, shape, rates);
    if (const Report peers = call.python.empty() ? Report() : time_peers(call, path, compression);
        !peers.empty()) {
      rates["peers"] = peers;
      const auto over_best = [&](std::string_view way) {
        double best = 0;
        for (const auto& [name, rate] : peers.items())
          best = std::max(best, name.ends_with(way) ? rate.get<double>() : 0);
        return rates["brickcache"]["median"].get<double>() / best;
      };
      ratios[fmt::format("cold_{}_vs_peer", codec)] = over_best("");
      ratios[fmt::format("cold_{}_vs_peer_by_bricks", codec)] = over_best("_bricks");
    }
    figures["gigabytes_per_second"] = rates;
    cold[codec] = figures;
  }
  report["ratios"].update(ratios);
}

void bench_disk(const BenchCall& call, Report& report) {
  fmt::print(stderr, "Loading a file that is not in the page cache.\n");
  const VoxelCoord shape = cold_shape(call.volume_bytes);
  const TemporaryFolder folder(call.folder);
  const std::string path = folder / "disk.h5";
  write_volume(path, shape, camera_pattern, Compression::shuffle_lz4);
  ColdSubject subject(call, shape);
  subject.load(path);
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const std::uint64_t bytes = std::filesystem::file_size(path);
  std::map<std::string, std::vector<double>> rates;
  for (int round = 0; round < std::min(call.rounds, 3); ++round) {
    for (const std::string_view way : {"one_thread", "all_threads", "brickcache"}) {
      if (!drop_from_page_cache(file)) {
        fmt::print(stderr, "Leaving out the disk: {} is not on one. Choose another --dir.\n", call.folder);
        return;
      }
      const std::size_t threads = way == "one_thread" ? 1 : std::thread::hardware_concurrency();
      rates[std::string(way)].push_back(gigabytes_per_second(
          bytes, way == "brickcache" ? subject.load(path) : seconds_to_read(file, bytes, threads)));
    }
  }
  for (const auto& [way, rounds] : rates)
    report["disk"]["file_gigabytes_per_second"][way] = summary_of(rounds);
  const auto median = [&](const char* way) { return quantile(rates[way], 0.5); };
  report["ratios"]["cold_vs_disk"] =
      median("brickcache") / std::max(median("one_thread"), median("all_threads"));
}

void bench_cores(const BenchCall& call, Report& report) {
  fmt::print(stderr, "Loading a gzip file with fewer cores.\n");
  const VoxelCoord shape = cold_shape(call.volume_bytes / 2);
  const TemporaryFolder folder(call.folder);
  write_volume(folder / "cores.h5", shape, camera_pattern, Compression::shuffle_gzip);
  report["cores"]["gigabytes_per_second"] = rates_by_cores(call, folder / "cores.h5", shape);
}

}  // namespace brickcache
