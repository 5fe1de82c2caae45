// One client of the soak. It runs until it is killed, and ends by itself only to report a fault.
#include <fcntl.h>
#include <fmt/format.h>

#include <cstring>
#include <deque>
#include <random>
#include <thread>

#include "client/device_array.h"
#include "client/view.h"
#include "tools/soak/command.h"
#include "tools/soak/soak.h"
#include "util/os/mapping.h"
#include "util/voxels/copy.h"

namespace brickcache {
namespace {

using namespace std::chrono_literals;

class SoakClient {
 public:
  SoakClient(std::string socket, const std::string& folder, std::size_t index)
      : socket_(std::move(socket)), index_(index), board_(folder), volumes_(soak_volumes(folder)) {
    for (const SoakVolume& volume : volumes_) {
      expected_.emplace_back();
      for (std::size_t level = 0; level < volume.shapes.size(); ++level)
        expected_.back().emplace_back(
            Descriptor(::open(volume.expected_path(level).c_str(), O_RDONLY | O_CLOEXEC)),
            Mapping::Access::read);
    }
  }

  [[noreturn]] void run() {
    constexpr std::array kSteps{
        &SoakClient::scatter, &SoakClient::boxes, &SoakClient::sweep, &SoakClient::cancel, &SoakClient::hoard,
        &SoakClient::preload, &SoakClient::view,  &SoakClient::churn, &SoakClient::read,   &SoakClient::send};
    static_assert(kSteps.size() == kSoakPatterns.size());
    for (reconnect();;) {
      expect_progress();
      which_ = pick(volumes_.size());
      level_ = static_cast<std::uint16_t>(pick(4) == 0 ? volumes_[which_].shapes.size() - 1 : 0);
      try {
        (this->*kSteps[index_ % kSteps.size()])();
      } catch (const Error& error) {
        tolerate(error);
      }
    }
  }

 private:
  struct Held {
    Lease lease;
    std::size_t volume;
    std::uint16_t level;
  };

  static constexpr std::chrono::seconds kTimeout{3};

  std::size_t pick(std::size_t count) { return random_() % count; }
  const Volume& volume() const { return open_[which_]; }

  // Far more than any deadline, since the machine is overloaded on purpose.
  void expect_progress() const {
    board_->due[index_] = (std::chrono::steady_clock::now() + 60s).time_since_epoch().count();
  }

  void reconnect() {
    open_.clear();
    client_.reset();
    client_ = std::make_unique<Client>(socket_);
    for (const SoakVolume& each : volumes_) open_.push_back(client_->open(each.spec));
  }

  /// With so many clients and so few slots, waiting in vain is fair. No other error is.
  void tolerate(const Error& error) const {
    if (error.code() != ErrorCode::timed_out && error.code() != ErrorCode::cancelled) throw Error(error);
    ++(error.code() == ErrorCode::timed_out ? board_->timed_out : board_->cancelled);
  }

  std::vector<BrickRequest> some_box(std::int64_t max_edge, Priority priority = kDefaultPriority) {
    const BrickCoord bricks = volume().bricks(level_).hi;
    const auto lo = BrickCoord::per_axis([&](int i) { return static_cast<std::int64_t>(pick(bricks[i])); });
    const auto edges =
        BrickCoord::per_axis([&](int) { return 1 + static_cast<std::int64_t>(pick(max_edge)); });
    return requests_for({lo, lo + edges}, level_, priority);
  }

  void compare(std::span<const std::byte> got, std::size_t volume, std::uint16_t level, const VoxelBox& box) {
    const SoakVolume& source = volumes_[volume];
    const ConstVoxelView whole{
        expected_[volume][level].data(), {{}, source.shapes[level]}, width_of(source.type)};
    wanted_.assign(got.size(), std::byte{0});
    copy_voxels(whole, {wanted_.data(), box, whole.width}, box & whole.box);
    if (std::memcmp(got.data(), wanted_.data(), got.size()) == 0) return;
    ++board_->wrong_bricks;
    throw std::runtime_error(
        fmt::format("wrong voxels in {} of level {} of {}", to_string(box), level, source.spec.path));
  }

  void check(const Held& held) {
    got_.resize(held.lease.bytes());
    held.lease.copy_to_host(got_);
    compare(got_, held.volume, held.level, held.lease.extent());
  }

  /// Each twice, the second time from where the client remembers it, and often enough to earn slots.
  template <class Fill>
  void check_patches(Fill fill) {
    const auto below = [&](VoxelCoord end) {
      return VoxelCoord::per_axis([&](int i) { return static_cast<std::int64_t>(pick(end[i])); });
    };
    const VoxelCoord shape =
        below(pick(4) == 0 ? VoxelCoord{2, 300, 300} : VoxelCoord::all(80)) + VoxelCoord::all(1);
    const VoxelCoord corner = below(volumes_[which_].shapes[level_]) - VoxelCoord::all(2);
    const Patches patch{.corners = {&corner, 1}, .shape = shape, .level = level_};
    for (int time = 0; time < 2; ++time) {
      got_.assign(volume().bytes_of(patch), std::byte{0xee});
      fill(patch);
      compare(got_, which_, level_, {corner, corner + shape});
      ++board_->checked_bricks[index_ % kSoakPatterns.size()];
    }
  }

  void read() {
    check_patches([&](const Patches& patch) { volume().read(patch, got_); });
  }

  void send() {
    check_patches([&](const Patches& patch) {
      client_->daemon().device.backend == BackendKind::cuda
          ? DeviceArray(volume(), patch).copy_to_host(got_)
          : volume().read_to_device(patch, got_.data(), got_.size(), {});
    });
  }

  void take(Lease lease) { check(held_.emplace_back(Held{std::move(lease), which_, level_})); }

  void release_down_to(std::size_t leases) {
    for (; held_.size() > leases; held_.pop_front()) {
      check(held_.front());
      ++board_->checked_bricks[index_ % kSoakPatterns.size()];
    }
  }

  /// The library throws if a request is answered twice, and this returns only when each has been once.
  void drain(Batch& batch, std::size_t keep) {
    while (!batch.done()) {
      for (BrickResult& result : batch.wait()) {
        if (result.error) tolerate(*result.error);
        if (result.lease) take(std::move(result.lease));
      }
      release_down_to(keep);
    }
  }

  void scatter() {
    release_down_to(1);
    take(volume().acquire(some_box(1, kVisiblePriority).front(), {.timeout = kTimeout}));
  }

  void boxes() {
    release_down_to(0);
    std::vector<BrickRequest> requests = some_box(2);
    requests.push_back(requests.front());
    for (Lease& lease : volume().acquire(requests, {.timeout = kTimeout})) take(std::move(lease));
  }

  void sweep() {
    Batch batch = volume().acquire_async(some_box(8), {.bulk = true, .timeout = kTimeout});
    drain(batch, 2);
  }

  void cancel() {
    Batch batch = volume().acquire_async(
        some_box(4), {.bulk = pick(2) == 0, .timeout = std::chrono::milliseconds(pick(200))});
    std::this_thread::sleep_for(std::chrono::microseconds(pick(20'000)));
    const std::uint32_t first = 0;
    batch.cancel({&first, pick(2)});
    drain(batch, 0);
  }

  /// Long enough for all other slots to change hands meanwhile.
  void hoard() {
    Batch batch = volume().acquire_async(some_box(3), {.timeout = kTimeout});
    drain(batch, 12);
    std::this_thread::sleep_for(std::chrono::milliseconds(pick(1000)));
    release_down_to(0);
  }

  void preload() {
    Batch batch = volume().preload(some_box(8, kPreloadPriority), pick(2) == 0 ? Target::gpu : Target::host,
                                   {.bulk = true, .timeout = kTimeout});
    drain(batch, 0);
    if (pick(50) == 0) client_->evict(volumes_[which_].spec.path, pick(2) == 0);
    scatter();
  }

  /// It draws nothing, but the daemon keeps off the kernels meanwhile, and answers by range.
  void view() {
    std::optional<View> drawing;
    if (pick(16) == 0) drawing.emplace(volume()).prefetch(some_box(3));
    Batch batch = volume().acquire_async(some_box(3, kVisiblePriority),
                                         {.timeout = kTimeout, .visible = ValueRange{100, 1e30F}});
    drain(batch, 4);
    std::this_thread::sleep_for(16ms);
  }

  void churn() {
    const Batch abandoned = volume().acquire_async(some_box(2), {.timeout = kTimeout});
    reconnect();
    scatter();
  }

  std::string socket_;
  std::size_t index_;
  SharedBoard board_;
  std::vector<SoakVolume> volumes_;
  std::vector<std::vector<Mapping>> expected_;
  std::mt19937_64 random_{std::random_device()()};
  std::unique_ptr<Client> client_;
  std::vector<Volume> open_;
  std::size_t which_ = 0;
  std::uint16_t level_ = 0;
  std::deque<Held> held_;
  std::vector<std::byte> wanted_;
  std::vector<std::byte> got_;
};

}  // namespace

void run_soak_client(const std::string& socket, const std::string& folder, std::size_t index) {
  SoakClient(socket, folder, index).run();
}

}  // namespace brickcache
