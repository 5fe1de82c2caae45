// Bricks from the host pool into cold slots, through the socket, beside two baselines.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "proto/sweep.h"
#include "tools/bench/baseline.h"
#include "tools/bench/bench.h"
#include "tools/common/interrupt.h"

#include "tools/common/stopwatch.h"
#include "tools/harness/synthetic.h"

namespace brickcache {
namespace {

constexpr std::int64_t kWindows = 3;
constexpr std::uint64_t kMaxBaselineBytes = kGiB;

/// Whole layers of 256³ blocks, with half as many bytes or more.
VoxelCoord window_for(std::uint64_t bytes) {
  const std::int64_t side = bytes >= 2 * kGiB ? 1024 : 512;
  return {256 * ceil_div(static_cast<std::int64_t>(bytes / 2), side * side * 256 * 2), side, side};
}

/// A daemon whose host pool holds all the timed windows of a file, and whose slots hold one but not two, so
/// that each has been evicted when its turn comes again.
class Subject {
 public:
  /// A `packed` one has the file's own chunks there, and as much again as its slots for the GPU to decode in.
  Subject(const BenchCall& call, const std::string& path, int brick, bool packed)
      : packed_(packed),
        timed_{{}, window_for(call.volume_bytes) * VoxelCoord{kWindows, 1, 1}},
        daemon_({"--device", call.device, "--gpu-memory",
                 size_argument(volume_bytes() / 5 * 3 + decode_bytes(call)), "--decode-memory",
                 std::to_string(decode_bytes(call)), "--quota", size_argument(volume_bytes()), "--brick",
                 std::to_string(brick), "--host-memory",
                 size_argument(volume_bytes() / 2 * (packed ? 3 : 4))}),
        level_({daemon_.socket(), {path}}),
        bricks_(level_.brick().covering(timed_)) {
    Sweep(level_.info(), bricks_,
          std::min<std::uint64_t>(bricks_.count() / kWindows, level_.info().quota_bricks))
        .for_each([&](const BrickBox& window) { windows_.push_back(requests_for(window)); });
    load_to_host(level_, 0, bricks_, packed);
  }

  const OpenLevel& level() const { return level_; }
  std::uint64_t volume_bytes() const { return bytes_of(timed_.hi); }
  std::uint64_t verified_bricks() const { return verified_bricks_; }

  /// One pass over the windows, in GB/s of slot bytes. The clock runs from the request for a window until
  /// its last lease is in hand; those same bricks are then verified.
  double sweep(bool bulk) {
    const Report before = Report::parse(level_.client.stats_json());
    double seconds = 0;
    for (const auto& window : windows_) {
      std::vector<Lease> leases;
      seconds += seconds_for([&] { leases = finish(level_.volume.acquire_async(window, {.bulk = bulk})); });
      verify_camera(leases, level_.info().shape);
      verified_bricks_ += leases.size();
      release_all(leases);
    }

    const auto change = [&](const char* pointer) {
      return figure_of(level_.client, pointer) -
             before.at(Report::json_pointer(pointer)).get<std::uint64_t>();
    };
    const auto bricks = static_cast<std::uint64_t>(bricks_.count());
    const bool from_packed = change("/uploads/packed_bricks") + change("/packed/unpacks") > 0;
    if (change("/gpu/misses") != bricks || change(packed_ ? "/packed/packs" : "/host/misses") != 0 ||
        from_packed != packed_ || (!bulk && change("/uploads/direct_bricks") != bricks)) {
      throw Error(ErrorCode::system, "the run is void: not every brick went from its tier to a cold slot");
    }
    return gigabytes_per_second(bricks * level_.brick_bytes(), seconds);
  }

 private:
  std::uint64_t decode_bytes(const BenchCall& call) const {
    return packed_ && call.on_gpu ? volume_bytes() / 5 * 3 : 0;
  }

  bool packed_;
  VoxelBox timed_;
  PrivateDaemon daemon_;
  OpenLevel level_;
  BrickBox bricks_;
  std::vector<std::vector<BrickRequest>> windows_;
  std::uint64_t verified_bricks_ = 0;
};

double copy_rate(Baseline& baseline, const BaselineLayout& layout, bool wait_for_each) {
  std::size_t slot_offset = 0;
  const double seconds = seconds_for([&] {
    for (std::size_t block = 0; block < layout.blocks; ++block) {
      layout.bricks().for_each([&](BrickCoord brick) {
        baseline.copy_brick(block * layout.block_bytes(), brick, slot_offset);
        if (wait_for_each) baseline.wait();
        slot_offset += layout.brick_bytes();
      });
    }
    baseline.wait();
  });
  return gigabytes_per_second(slot_offset, seconds);
}

}  // namespace

void bench_uploads(const BenchCall& call, Report& report) {
  const VoxelCoord shape = window_for(call.volume_bytes) * VoxelCoord{kWindows, 1, 1};
  fmt::print(stderr, "Loading a generated volume of {} into private daemons.\n", size_text(bytes_of(shape)));
  const TemporaryFolder folder(call.folder);
  const std::string path = folder / "camera.h5";
  write_volume(path, shape, camera_pattern, Compression::shuffle_lz4);
  Subject subject(call, path, 64, false);
  Subject small_bricks(call, path, 32, false);
  Subject packed(call, path, 64, true);
  const OpenLevel& level = subject.level();
  const DeviceInfo& device = level.client.daemon().device;
  BaselineLayout layout{level.brick(), level.info().block_edge_bricks};
  layout.blocks = std::min(subject.volume_bytes() / 4, kMaxBaselineBytes) / layout.block_bytes();
  const auto baseline =
      device.backend == BackendKind::cuda ? make_cuda_baseline(layout, device) : make_host_baseline(layout);
  camera_pattern({},
                 {reinterpret_cast<std::uint16_t*>(baseline->source().data()), layout.source_bytes() / 2});

  // They take turns, so that a drifting machine moves them all alike. The first round only warms up.
  std::map<std::string, std::vector<double>> rates;
  for (int round = 0; round <= call.rounds; ++round) {
    if (round == 1) rates.clear();
    rates["link"].push_back(
        gigabytes_per_second(layout.source_bytes(), seconds_for([&] { baseline->copy_all(); })));
    rates["naive"].push_back(copy_rate(*baseline, layout, true));
    rates["unsynced"].push_back(copy_rate(*baseline, layout, false));
    rates["direct"].push_back(subject.sweep(false));
    rates["bulk"].push_back(subject.sweep(true));
    rates["bulk_32"].push_back(small_bricks.sweep(true));
    rates["lz4_bulk"].push_back(packed.sweep(true));
  }

  report["hardware"]["driver"] = baseline->driver();
  Report& upload = report["upload"];
  upload = {{"shape", shape_text(level.info().shape)},
            {"dtype", "uint16"},
            {"volume_bytes", subject.volume_bytes()},
            {"brick", layout.brick.size},
            {"ghost", layout.brick.ghost},
            {"block", layout.block_edge_bricks * layout.brick.size},
            {"link_copy_bytes", layout.source_bytes()},
            {"verified_bricks", subject.verified_bricks()}};
  const auto packed_figure = [&](const char* pointer) {
    return static_cast<double>(figure_of(packed.level().client, pointer));
  };
  upload["lz4_compression"] = packed_figure("/packed/voxel_bytes") / packed_figure("/packed/used_bytes");
  upload["lz4_decoded_by"] = packed_figure("/uploads/packed_bricks") > 0 ? "gpu" : "cpu";
  for (const char* name : {"link", "naive", "unsynced", "direct", "bulk", "bulk_32", "lz4_bulk"}) {
    upload["gigabytes_per_second"][name] = summary_of(rates[name]);
  }
  for (const auto& [over, under] : {std::pair{"bulk", "link"},
                                    {"bulk", "naive"},
                                    {"direct", "naive"},
                                    {"bulk_32", "link"},
                                    {"lz4_bulk", "link"}}) {
    report["ratios"][fmt::format("{}_vs_{}", over, under)] =
        quantile(rates[over], 0.5) / quantile(rates[under], 0.5);
  }
}

}  // namespace brickcache
