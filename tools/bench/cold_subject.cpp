#include "tools/bench/cold_subject.h"

#include <ctime>
#include <fstream>

#include "tools/common/stopwatch.h"

namespace brickcache {
namespace {

std::vector<std::string> with_budgets(const BenchCall& call, VoxelCoord shape,
                                      std::vector<std::string> options) {
  options.insert(options.end(), {"--device", call.device});
  // Without a GPU the default slots are too few.
  if (!call.on_gpu)
    options.insert(options.end(), {"--gpu-memory", size_argument(bytes_of(shape) * 3 / 2), "--quota", "100%",
                                   "--host-memory", size_argument(bytes_of(shape))});
  return options;
}

/// Of a process and its children.
double cpu_seconds_of(pid_t pid) {
  clockid_t clock{};
  timespec time{};
  if (::clock_getcpuclockid(pid, &clock) == 0) ::clock_gettime(clock, &time);
  double seconds = static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", pid));
  for (pid_t child = 0; children >> child;) seconds += cpu_seconds_of(child);
  return seconds;
}

}  // namespace

ColdSubject::ColdSubject(const BenchCall& call, VoxelCoord shape, std::vector<std::string> options)
    : shape_(shape), daemon_(with_budgets(call, shape, std::move(options))), client_(daemon_.socket()) {}

ColdLoad ColdSubject::load(const std::string& path, int own_cores) {
  const BrickFormat brick = client_.daemon().brick;
  const std::vector<BrickRequest> all = requests_for(brick.covering({{}, shape_}));
  const Report before = Report::parse(client_.stats_json());
  const double cpu_before = cpu_seconds_of(daemon_.process().pid());
  std::optional<FewerCores> fewer(own_cores);
  const Stopwatch clock;
  const Volume volume = client_.open({path});
  std::vector<Lease> leases = finish(volume.acquire_async(all, {true, std::chrono::hours(1)}));
  const double seconds = clock.seconds();
  fewer.reset();
  const double cpu_seconds = cpu_seconds_of(daemon_.process().pid()) - cpu_before;
  const auto change = [&](const char* pointer) {
    return static_cast<double>(figure_of(client_, pointer) -
                               before.at(Report::json_pointer(pointer)).get<std::uint64_t>());
  };
  const double decoded = change("/decoding/gpu_bytes") + change("/decoding/cpu_bytes");
  if (before["host"]["used_bytes"] != 0 || change("/gpu/hits") > 0 ||
      decoded < static_cast<double>(bytes_of(shape_)))
    throw Error(ErrorCode::system, "the run is void: not every brick came from the file");
  verify_camera(leases, shape_, photon_pattern);
  release_all(leases);
  wait_until_pinned(client_);
  client_.evict();
  const double rate = gigabytes_per_second(2 * brick.voxels() * all.size(), seconds);
  return {seconds, rate, cpu_seconds / (rate * seconds), change("/decoding/gpu_bytes") / decoded};
}

FewerCores::FewerCores(int cores) {
  if (::sched_getaffinity(0, sizeof all_, &all_) != 0) throw_errno("cannot count the cores");
  cpu_set_t some = all_;
  for (int core = CPU_SETSIZE - 1; CPU_COUNT(&some) > cores; --core) CPU_CLR(core, &some);
  if (::sched_setaffinity(0, sizeof some, &some) != 0) throw_errno("cannot choose cores");
}

VoxelCoord cold_shape(std::uint64_t bytes) {
  const std::int64_t side = bytes >= 2 * kGiB ? 1024 : 512;
  return {256 * ceil_div(static_cast<std::int64_t>(bytes), side * side * 256 * 2), side, side};
}

}  // namespace brickcache
