// The time for one brick, alone and beside a client that draws, and the rate of leases.
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <future>
#include <thread>

#include "tools/bench/baseline.h"
#include "tools/bench/bench.h"
#include "tools/bench/frames.h"
#include "tools/common/interrupt.h"
#include "tools/common/stopwatch.h"
#include "tools/harness/synthetic.h"
#include "tools/render/canvas.h"
#include "tools/render/look.h"
#include "util/os/descriptor.h"

namespace brickcache {
namespace {

constexpr VoxelCoord kSweptShape{2048, 1024, 1024};
constexpr VoxelCoord kDrawnShape{256, 384, 384};
constexpr std::size_t kTrials = 2000;
constexpr std::size_t kLeaseBatch = 1024;
constexpr double kPhaseSeconds = 1.5;

template <class Trial>
double median_microseconds(Trial trial) {
  std::vector<double> seconds(kTrials);
  std::ranges::generate(seconds, trial);
  return 1e6 * quantile(seconds, 0.5);
}

/// A small message to a thread that is blocked in read, and back.
double socket_microseconds() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket pair");
  const Descriptor near(ends[0]);
  const Descriptor far(ends[1]);
  using Message = std::array<char, 64>;
  const std::jthread echo([&] {
    Message message{};
    while (::read(far.get(), message.data(), message.size()) > 0 &&
           ::write(far.get(), message.data(), message.size()) > 0) {
    }
  });
  Message message{};
  bool echoed = true;
  const double microseconds = median_microseconds([&] {
    return seconds_for([&] {
      echoed = ::write(near.get(), message.data(), message.size()) > 0 &&
               ::read(near.get(), message.data(), message.size()) > 0 && echoed;
    });
  });
  ::shutdown(near.get(), SHUT_WR);
  if (!echoed) throw_errno("the socket pair failed");
  return microseconds;
}

/// Single bricks of a volume that is in the host pool and far larger than the slots.
class Sampler {
 public:
  explicit Sampler(const OpenLevel& open) : open_(open), all_(requests_for(open.bricks)) {}

  double hit_microseconds() { return timed(0, "/gpu/hits"); }

  /// In turn, so that each has long been evicted.
  double miss_microseconds() { return timed(1, "/host/hits"); }

 private:
  double timed(std::size_t stride, const char* counter) {
    open_.volume.acquire(all_[next_]);
    const std::uint64_t before = figure_of(open_.client, counter);
    std::vector<Lease> kept;
    std::size_t trial = 0;
    const double microseconds = median_microseconds([&] {
      next_ = (next_ + stride) % all_.size();
      Lease lease;
      const double seconds = seconds_for([&] { lease = open_.volume.acquire(all_[next_]); });
      if (++trial % 20 == 0) kept.push_back(std::move(lease));
      return seconds;
    });
    if (figure_of(open_.client, counter) - before != kTrials) {
      throw Error(ErrorCode::system, "the run is void: not every brick came from where it should");
    }
    verify_camera(kept, open_.info().shape);
    return microseconds;
  }

  const OpenLevel& open_;
  std::vector<BrickRequest> all_;
  std::size_t next_ = 0;
};

/// Resident bricks leased and released each second, by clients that each have a connection and a thread.
double leases_per_second(const VolumeCall& call, int clients) {
  const auto run = [&] {
    const OpenLevel open(call);
    std::vector<BrickRequest> batch = requests_for(open.bricks);
    batch.resize(kLeaseBatch);
    open.volume.acquire(batch);
    std::size_t leased = 0;
    const Stopwatch clock;
    for (; clock.seconds() < kPhaseSeconds; leased += batch.size()) {
      std::vector<Lease> leases = open.volume.acquire(batch);
      release_all(leases);
    }
    return static_cast<double>(leased) / clock.seconds();
  };
  std::vector<std::future<double>> rates(static_cast<std::size_t>(clients));
  for (auto& rate : rates) rate = std::async(std::launch::async, run);
  double total = 0;
  for (auto& rate : rates) total += rate.get();
  return total;
}

/// Of one core, over a while in which nothing is asked of the process.
double cpu_share_of(pid_t pid) {
  const auto used_seconds = [&] {
    clockid_t clock{};
    timespec used{};
    if (::clock_getcpuclockid(pid, &clock) != 0 || ::clock_gettime(clock, &used) != 0)
      throw_errno("cannot read the daemon's CPU time");
    return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
  };
  std::this_thread::sleep_for(kInterruptLatency);
  const double before = used_seconds();
  std::this_thread::sleep_for(std::chrono::duration<double>(kPhaseSeconds));
  return (used_seconds() - before) / kPhaseSeconds;
}

/// Another client, which draws one frame after another until it is destroyed.
class Drawer {
 public:
  explicit Drawer(const VolumeCall& call)
      : open_(call), canvas_(make_canvas(open_.client.daemon().device)), view_(open_.volume) {
    const VolumeInfo& info = open_.volume.info();
    scene_ =
        make_scene({.width = 1920, .height = 1080, .zoom = 2, .density = 0.1F, .level = 0, .skipping = false},
                   contrast_of(ValueRange{0, 4000}), info, info.levels[0].box(), 0);
    draw_until_complete(view_, [&] { canvas_->draw(view_, VoxelType::uint16, scene_); });
    drawing_ = std::async(std::launch::async, [this] {
      for (; !stop_; ++frames_) canvas_->draw(view_, VoxelType::uint16, scene_);
    });
  }
  Drawer(const Drawer&) = delete;
  Drawer& operator=(const Drawer&) = delete;
  ~Drawer() { stop_ = true; }

  /// While `work` runs.
  template <class Work>
  double frames_per_second(Work work) {
    next_frame();
    const std::uint64_t first = frames_;
    const Stopwatch clock;
    work();
    next_frame();
    return static_cast<double>(frames_ - first) / clock.seconds();
  }

 private:
  void next_frame() {
    for (const std::uint64_t now = frames_; frames_ == now;) {
      if (drawing_.wait_for(std::chrono::microseconds(50)) == std::future_status::ready) drawing_.get();
    }
  }

  OpenLevel open_;
  std::unique_ptr<Canvas> canvas_;
  View view_;
  Scene scene_;
  std::atomic<bool> stop_ = false;
  std::atomic<std::uint64_t> frames_ = 0;
  std::future<void> drawing_;  // Last, so that it is waited for first.
};

}  // namespace

void bench_latency(const BenchCall& call, Report& report) {
  fmt::print(stderr, "Timing single bricks.\n");
  const TemporaryFolder folder(call.folder);
  PrivateDaemon daemon({"--device", call.device, "--gpu-memory", "1536M", "--host-memory", "8G"});
  write_volume(folder / "swept.h5", kSweptShape, camera_pattern, Compression::shuffle_lz4);
  write_volume(folder / "drawn.h5", kDrawnShape, sponge_pattern, Compression::none);
  const VolumeCall swept{daemon.socket(), {folder / "swept.h5"}};
  const OpenLevel open(swept);
  load_to_host(open, 0);

  const BaselineLayout layout{open.brick(), open.info().block_edge_bricks, 16};
  const auto baseline = make_cuda_baseline(layout, open.client.daemon().device);
  std::size_t trial = 0;
  const double copy = median_microseconds([&] {
    return seconds_for([&] {
      baseline->copy_brick(++trial % layout.blocks * layout.block_bytes(), {1, 2, 1}, 0);
      baseline->wait();
    });
  });
  baseline->copy_all();
  const double link = static_cast<double>(layout.source_bytes()) / seconds_for([&] { baseline->copy_all(); });
  const double socket = socket_microseconds();
  Sampler sampler(open);
  const double hit = sampler.hit_microseconds();
  const double miss = sampler.miss_microseconds();

  Report latency;
  {
    Drawer drawer({daemon.socket(), {folder / "drawn.h5"}});
    const double busy_miss = sampler.miss_microseconds();
    const double alone = drawer.frames_per_second(
        [] { std::this_thread::sleep_for(std::chrono::duration<double>(kPhaseSeconds)); });
    const std::vector<BrickRequest> all = requests_for(open.bricks, 0, kPreloadPriority);
    const std::uint64_t uploaded = figure_of(open.client, "/uploads/bytes");
    const Stopwatch clock;
    const double beside = drawer.frames_per_second([&] {
      while (clock.seconds() < kPhaseSeconds) finish(open.volume.preload(all, Target::gpu));
    });
    const double preload =
        static_cast<double>(figure_of(open.client, "/uploads/bytes") - uploaded) / clock.seconds();
    latency["microseconds"] = {
        {"socket", socket}, {"copy", copy}, {"hit", hit}, {"miss", miss}, {"busy_miss", busy_miss}};
    latency["drawing"] = {{"frames_per_second_alone", alone},
                          {"frames_per_second_beside_preload", beside},
                          {"preload_vs_link", preload / link}};
    report["ratios"]["hit_vs_socket"] = hit / socket;
    report["ratios"]["miss_vs_floor"] = miss / (socket + copy);
    report["ratios"]["busy_miss_vs_idle"] = busy_miss / miss;
    report["ratios"]["busy_frame_rate_kept"] = beside / alone;
  }
  latency["leases_per_second"] = {{"1_client", leases_per_second(swept, 1)},
                                  {"16_clients", leases_per_second(swept, 16)}};
  latency["idle_cpu_share"] = cpu_share_of(daemon.process().pid());
  report["latency"] = latency;
}

}  // namespace brickcache
