// Bricks from a file that is not in the page cache, beside plain reads of it.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <thread>

#include "tools/bench/cold_subject.h"
#include "tools/common/parallel.h"
#include "tools/common/stopwatch.h"
#include "util/os/mapping.h"

namespace brickcache {
namespace {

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

}  // namespace

void bench_disk(const BenchCall& call, Report& report) {
  fmt::print(stderr, "Loading a file that is not in the page cache.\n");
  const VoxelCoord shape = cold_shape(call.volume_bytes);
  const TemporaryFolder folder(call.folder);
  const std::string path = folder / "disk.h5";
  write_volume(path, shape, photon_pattern, Compression::shuffle_lz4);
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
          bytes, way == "brickcache" ? subject.load(path).seconds : seconds_to_read(file, bytes, threads)));
    }
  }
  for (const auto& [way, rounds] : rates)
    report["disk"]["file_gigabytes_per_second"][way] = summary_of(rounds);
  const auto median = [&](const char* way) { return quantile(rates[way], 0.5); };
  report["ratios"]["cold_vs_disk"] =
      median("brickcache") / std::max(median("one_thread"), median("all_threads"));
}

}  // namespace brickcache
