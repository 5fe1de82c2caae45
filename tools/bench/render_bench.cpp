// What the page table costs a frame, and what streaming does.
#include <fmt/format.h>

#include <numbers>
#include <numeric>
#include <thread>

#include "tools/bench/bench.h"
#include "tools/bench/plain_field.h"
#include "tools/common/interrupt.h"
#include "tools/common/stopwatch.h"
#include "tools/harness/synthetic.h"
#include "tools/render/cuda_canvas.h"
#include "tools/render/look.h"
#include "util/embed.h"

BRICKCACHE_EMBED(brickcache_plain_kernels, BRICKCACHE_PLAIN_FATBIN);

namespace brickcache {
namespace {

constexpr int kViewpoints = 12;
constexpr int kFramesPerRound = 120;
constexpr std::chrono::nanoseconds kFramePeriod{1'000'000'000 / 60};
constexpr VoxelType kType = VoxelType::uint16;

const Look kBenchLook{.width = 1920, .height = 1080};
const Contrast kSpongeContrast{{0, 4000}, 1500, 200};

int greatest_difference(const Pixels& a, const Pixels& b) {
  const auto first = std::as_bytes(std::span(a));
  const auto second = std::as_bytes(std::span(b));
  return std::transform_reduce(
      first.begin(), first.end(), second.begin(), 0, [](int x, int y) { return std::max(x, y); },
      [](std::byte x, std::byte y) { return std::abs(std::to_integer<int>(x) - std::to_integer<int>(y)); });
}

/// The volume as a renderer would hold it if it fitted: as an array, and as a filtered texture.
class InCore {
 public:
  InCore(const CudaDevice& cuda, VoxelCoord shape) : scope_(cuda) {
    // With a plane to spare, which the last voxels' neighbours fall in.
    const std::vector<std::uint16_t> voxels =
        sample(sponge_pattern, shape, {{}, shape + VoxelCoord{2, 0, 0}});
    const Float3 size{static_cast<float>(shape.x), static_cast<float>(shape.y), static_cast<float>(shape.z)};
    const DeviceView::Level level{{1, 1, 1}, {}, size, 1};
    const auto upload = [&](const void* from, std::size_t bytes) {
      Handle<CUdeviceptr> memory = cuda.allocate(bytes);
      cuda.check(cuda.cuMemcpyHtoDAsync(memory.get(), from, bytes, nullptr), "upload the volume");
      return memory;
    };
    voxels_ = upload(voxels.data(), 2 * voxels.size());
    level_ = upload(&level, sizeof level);
    make_texture(cuda, shape);
    cuda.check(cuda.cuCtxSynchronize(), "upload the volume");

    // NOLINTBEGIN(performance-no-int-to-ptr): the driver's addresses are integers.
    const auto* levels = reinterpret_cast<const DeviceView::Level*>(level_.get());
    const Lattice<int> lattice{{1, 1, 1},
                               {},
                               {},
                               size - Float3{1, 1, 1},
                               static_cast<int>(shape.x),
                               static_cast<int>(shape.x * shape.y),
                               INT32_MAX};
    array = {{reinterpret_cast<const std::uint16_t*>(voxels_.get()), lattice}, size, {1, 1, 1}, levels};
    // NOLINTEND(performance-no-int-to-ptr)
    texture = {{texture_.get()}, size, {1, 1, 1}, levels};
  }

  WholeField<ArraySampler> array{};
  WholeField<TextureSampler> texture{};

 private:
  void make_texture(const CudaDevice& cuda, VoxelCoord shape) {
    const CUDA_ARRAY3D_DESCRIPTOR format{static_cast<std::size_t>(shape.x),
                                         static_cast<std::size_t>(shape.y),
                                         static_cast<std::size_t>(shape.z),
                                         CU_AD_FORMAT_UNSIGNED_INT16,
                                         1,
                                         0};
    texels_ = cuda.make("allocate a texture", cuda.cuArrayDestroy,
                        [&](CUarray* made) { return cuda.cuArray3DCreate(made, &format); });
    CUDA_MEMCPY3D copy{};
    copy.srcMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.srcDevice = voxels_.get();
    copy.srcPitch = copy.WidthInBytes = 2 * format.Width;
    copy.srcHeight = copy.Height = format.Height;
    copy.Depth = format.Depth;
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY;
    copy.dstArray = texels_.get();
    cuda.check(cuda.cuMemcpy3DAsync(&copy, nullptr), "fill a texture");
    CUDA_RESOURCE_DESC resource{};
    resource.resType = CU_RESOURCE_TYPE_ARRAY;
    resource.res.array.hArray = texels_.get();
    CUDA_TEXTURE_DESC sampling{};
    std::ranges::fill(sampling.addressMode, CU_TR_ADDRESS_MODE_CLAMP);
    sampling.filterMode = CU_TR_FILTER_MODE_LINEAR;
    texture_ = cuda.make("create a texture", cuda.cuTexObjectDestroy, [&](CUtexObject* made) {
      return cuda.cuTexObjectCreate(made, &resource, &sampling, nullptr);
    });
  }

  CudaDevice::Scope scope_;
  Handle<CUdeviceptr> voxels_;
  Handle<CUdeviceptr> level_;
  Handle<CUarray> texels_;
  Handle<CUtexObject> texture_;
};

void bench_page_table(const OpenLevel& open, CudaCanvas& canvas, int rounds, Report& report) {
  const Handle<CUmodule> plain_kernels = canvas.cuda().load_module(brickcache_plain_kernels);
  const VolumeInfo& info = open.volume.info();
  const InCore in_core(canvas.cuda(), info.levels[0].shape);
  View view(open.volume);
  Look look = kBenchLook;
  look.level = 0;
  look.skipping = false;
  look.zoom = 1.5F;
  look.density = 0.25F;
  double paged = 0;
  double plain = 0;
  double textured = 0;
  unsigned long long samples = 0;
  for (int viewpoint = 0; viewpoint < kViewpoints; ++viewpoint) {
    const Scene scene = make_scene(look, kSpongeContrast, info, info.levels[0].box(),
                                   360.0F * static_cast<float>(viewpoint) / kViewpoints);
    const auto median_of = [&](auto draw) {
      std::vector<double> seconds(static_cast<std::size_t>(rounds));
      draw();
      std::ranges::generate(seconds, [&] { return seconds_for(draw); });
      return quantile(seconds, 0.5);
    };
    samples += draw_until_complete(canvas, view, scene).taken;
    paged += median_of([&] { canvas.draw(view, kType, scene); });
    const Pixels picture = canvas.pixels();
    plain += median_of([&] { canvas.draw_field(plain_kernels.get(), "array", &in_core.array, scene); });
    if (greatest_difference(picture, canvas.pixels()) > 1) {
      throw Error(ErrorCode::system,
                  "the picture through the page table differs from that of the plain array");
    }
    textured +=
        median_of([&] { canvas.draw_field(plain_kernels.get(), "texture", &in_core.texture, scene); });
  }
  report["render"]["complete_frame"] = {{"shape", shape_text(info.levels[0].shape)},
                                        {"page_table_ms", 1000 * paged / kViewpoints},
                                        {"in_core_ms", 1000 * plain / kViewpoints},
                                        {"texture_ms", 1000 * textured / kViewpoints},
                                        {"samples_per_second", static_cast<double>(samples) / paged}};
  report["ratios"]["frame_time_vs_in_core"] = paged / plain;
  report["ratios"]["frame_time_vs_texture"] = paged / textured;
}

/// A circle inside the volume in ten seconds, rising and falling, looking ahead.
Scene flight_scene(const VolumeInfo& info, int frame) {
  Look look = kBenchLook;
  // Light enough for 60 frames a second, which also leaves the least time to hide the streaming in.
  look.density = 8;
  look.step_voxels = 1;
  look.lit = false;
  Scene scene = make_scene(look, kSpongeContrast, info, info.levels[0].box(), 0);
  const auto side = static_cast<float>(info.levels[0].shape.x);
  const float turn = 2 * std::numbers::pi_v<float> * static_cast<float>(frame) / 600;
  scene.eye =
      Float3{0.5F + 0.33F * std::cos(turn), 0.5F + 0.3F * std::sin(2 * turn), 0.5F + 0.33F * std::sin(turn)} *
      side;
  aim(scene, turn * 180 / std::numbers::pi_v<float> + 15, 25 * std::cos(2 * turn), 40);
  return scene;
}

void bench_streaming(const OpenLevel& open, CudaCanvas& canvas, int frames, Report& report) {
  const VolumeInfo& info = open.volume.info();
  for (std::size_t level = info.levels.size(); level-- > 0;)
    load_to_host(open, static_cast<std::uint16_t>(level));
  View view(open.volume);
  view.set_visible(visible_in(flight_scene(info, 0)));
  draw_until_complete(canvas, view, flight_scene(info, 0));

  const std::uint64_t uploaded = figure_of(open.client, "/uploads/bytes");
  const std::uint64_t host_misses = figure_of(open.client, "/host/misses");
  std::vector<double> streaming;
  SampleCounts total;
  const Stopwatch flight;
  auto due = std::chrono::steady_clock::now();
  for (int frame = 0; frame < frames; ++frame) {
    std::this_thread::sleep_until(due += kFramePeriod);
    const Scene scene = flight_scene(info, frame);
    SampleCounts samples;
    // The status is timed too: it is where the frame's misses are sent.
    streaming.push_back(seconds_for([&] {
      samples = canvas.draw(view, kType, scene);
      if (view.status().coarsening > 1) samples.at_wanted_level = 0;
    }));
    total.taken += samples.taken;
    total.at_wanted_level += samples.at_wanted_level;
  }
  const double flight_seconds = flight.seconds();
  const std::uint64_t streamed_bytes = figure_of(open.client, "/uploads/bytes") - uploaded;
  if (figure_of(open.client, "/host/misses") != host_misses) {
    throw Error(ErrorCode::system, "the run is void: not every block was in host memory");
  }

  std::vector<double> settled;
  for (int frame = 0; frame < frames; ++frame) {
    const Scene scene = flight_scene(info, frame);
    draw_until_complete(canvas, view, scene);
    settled.push_back(seconds_for([&] { canvas.draw(view, kType, scene); }));
  }
  const auto milliseconds = [](const std::vector<double>& seconds) {
    return Report{{"median", 1000 * quantile(seconds, 0.5)}, {"p99", 1000 * quantile(seconds, 0.99)}};
  };
  report["render"]["flight"] = {{"shape", shape_text(info.levels[0].shape)},
                                {"volume_bytes", 2 * info.levels[0].shape.product()},
                                {"slot_pool_bytes", figure_of(open.client, "/gpu/budget_bytes")},
                                {"frames", frames},
                                {"frames_per_second", frames / flight_seconds},
                                {"streamed_bytes", streamed_bytes},
                                {"share_at_wanted_level", static_cast<double>(total.at_wanted_level) /
                                                              static_cast<double>(total.taken)},
                                {"streaming_ms", milliseconds(streaming)},
                                {"settled_ms", milliseconds(settled)}};
  report["ratios"]["streaming_p99_vs_settled"] = quantile(streaming, 0.99) / quantile(settled, 0.99);
}

}  // namespace

void bench_rendering(const BenchCall& call, Report& report) {
  // Four times the size of the upload benchmark's volume, and eight times the slot pool.
  const std::int64_t side =
      256 * std::llround(std::ceil(std::cbrt(2.0 * static_cast<double>(call.volume_bytes)) / 256 - 1e-6));
  const auto bytes = static_cast<std::uint64_t>(2 * side * side * side);
  fmt::print(stderr, "Rendering a generated volume of {}.\n", size_text(bytes));
  const TemporaryFolder folder(call.folder);
  const std::string pool = std::to_string(bytes / 8);
  const PrivateDaemon daemon({"--device", call.device, "--gpu-memory", pool, "--quota", pool, "--host-memory",
                              size_argument(bytes * 9 / 4), "--cache-dir", folder / "cache"});
  const auto generate = [&](const std::string& name, VoxelCoord shape) {
    write_volume(folder / name, shape, sponge_pattern, Compression::none);
    return VolumeCall{daemon.socket(), {folder / name}};
  };
  // Not a power of two: such strides fight over the GPU's cache, which would flatter the bricks.
  const OpenLevel small(generate("small.h5", {side / 4 - 10, side / 2 - 26, side / 2 - 22}));
  CudaCanvas canvas(small.client.daemon().device);
  report["render"]["size"] = fmt::format("{}x{}", kBenchLook.width, kBenchLook.height);
  bench_page_table(small, canvas, call.rounds, report);
  bench_streaming(OpenLevel(generate("large.h5", VoxelCoord::all(side))), canvas,
                  kFramesPerRound * call.rounds, report);
}

}  // namespace brickcache
