// What only kernels can show: that they read the right voxels in place, for as long as they run.
#include <cuda.h>
#include <dlfcn.h>

#include <csignal>
#include <cstring>
#include <future>
#include <numeric>

#include "client/c/brickcache.h"
#include "client/view.h"
#include "tests/support/check_kernel.cuh"
#include "tests/support/daemon_test.h"
#include "tests/support/dense_volume.h"

namespace brickcache::test {
namespace {

class Gpu : public DaemonTest {
 protected:
  void SetUp() override {
    backend_ = BackendKind::cuda;
    SKIP_WITHOUT(backend_);
  }

  void run_two_checking_clients(BrickFormat brick, std::uint64_t gpu_mebibytes, VoxelCoord narrow_shape) {
    start({"--brick", std::to_string(brick.size), "--ghost", std::to_string(brick.ghost), "--gpu-memory",
           std::to_string(gpu_mebibytes) + "M", "--host-memory", std::to_string(4 * gpu_mebibytes) + "M"});
    std::vector<std::string> arguments{daemon_->socket(), "order"};
    std::uint64_t working_set_bytes = 0;
    std::uint64_t brick_voxels = 0;
    for (const VoxelType type : {VoxelType::uint8, VoxelType::uint16, VoxelType::float32, VoxelType::int64}) {
      const auto width = static_cast<std::int64_t>(width_of(type));
      const TestVolume volume{
          {narrow_shape.z / width, narrow_shape.y, narrow_shape.x}, type, arguments.size() - 2};
      arguments.push_back(file_of(volume, width == 2 ? std::nullopt : std::optional(VoxelCoord{32, 48, 64})));
      working_set_bytes += volume.shape.product() * width;
      brick_voxels += brick.covering(volume.box()).count() * brick.voxels();
    }
    ASSERT_GE(working_set_bytes, 8 * figure("/gpu/budget_bytes"));
    ASSERT_GE(working_set_bytes, 2 * figure("/host/budget_bytes"));

    std::vector<std::future<Finished>> clients;
    for (const char* order : {"1", "2"}) {
      arguments[1] = order;
      clients.push_back(std::async(std::launch::async, run_program, "checking_client", arguments));
    }
    // Two passes, and two checks in each.
    for (auto& client : clients) EXPECT_EQ(client.get().output, std::to_string(4 * brick_voxels) + " 0\n");
    for (const char* pointer :
         {"/gpu/evictions", "/host/evictions", "/uploads/direct_bricks", "/uploads/whole_block_bricks"}) {
      EXPECT_GT(figure(pointer), 0U) << pointer;
    }
    EXPECT_TRUE(reaches("/leases", 0));
  }
};

TEST_F(Gpu, TwoProcessesCheckEveryVoxelOfBricksOf64) {
  run_two_checking_clients({64, 1}, 160, {1000, 601, 570});
}

TEST_F(Gpu, TwoProcessesCheckEveryVoxelOfBricksOf32WithGhost2) {
  run_two_checking_clients({32, 2}, 32, {600, 333, 350});
}

TEST_F(Gpu, TheHandshakeNamesTheGpuAndItsPoolIsMappedReadOnly) {
  start();
  const Client client = connect();
  cudaDeviceProp properties{};
  cuda_check(cudaGetDeviceProperties(&properties, 0));
  EXPECT_EQ(std::memcmp(client.daemon().device.uuid.data(), properties.uuid.bytes, 16), 0);

  const Lease lease = client.open({file_of({{4, 4, 4}})}).acquire({{}});
  const auto get_access = reinterpret_cast<decltype(&cuMemGetAccess)>(
      ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), "cuMemGetAccess"));
  const CUmemLocation gpu{CU_MEM_LOCATION_TYPE_DEVICE, 0};
  unsigned long long access = 0;
  ASSERT_EQ(get_access(&access, &gpu, reinterpret_cast<CUdeviceptr>(lease.data())), CUDA_SUCCESS);
  EXPECT_EQ(access, CU_MEM_ACCESS_FLAGS_PROT_READ);
}

TEST_F(Gpu, TheExampleSumsAVolumeLargerThanTheCache) {
  start();
  const TestVolume volume{{200, 250, 300}, VoxelType::uint16, 1, {{}, VoxelCoord::all(100)}};
  const Voxels bytes = volume.voxels(volume.box());
  const std::span voxels(reinterpret_cast<const std::uint16_t*>(bytes.data()), bytes.size() / 2);
  ChildProcess example({"/usr/bin/env", "BRICKCACHE_SOCKET=" + daemon_->socket(),
                        sibling_program("sum_bricks"), file_of(volume)},
                       folder_ / "out", folder_ / "out");
  EXPECT_EQ(example.wait(), 0);
  EXPECT_EQ(contents_of(folder_ / "out"),
            std::to_string(std::accumulate(voxels.begin(), voxels.end(), 0ULL)) + "\n");
}

TEST_F(Gpu, TheRenderingExampleProjectsAVolume) {
  start({"--gpu-memory", "64M"});

  ChildProcess example({"/usr/bin/env", "BRICKCACHE_SOCKET=" + daemon_->socket(),
                        sibling_program("project_volume"), file_of({{3, 512, 512}})},
                       folder_ / "out", folder_ / "out");
  EXPECT_EQ(example.wait(), 0);
  std::string expected = "P2 512 512 65535\n";
  VoxelBox{{}, {1, 512, 512}}.for_each([&](VoxelCoord at) {
    const auto voxel = [&](int z) { return static_cast<std::uint16_t>(test_voxel(1, z, at.y, at.x)); };
    expected += std::to_string(std::max({voxel(0), voxel(1), voxel(2)})) + "\n";
  });
  EXPECT_TRUE(contents_of(folder_ / "out") == expected);
}

TEST_F(Gpu, PatchesArePutTogetherInTheCallersStreamWhileTheirSlotsAreReused) {
  start({"--gpu-memory", "8M"});
  for (const VoxelType type : {VoxelType::uint8, VoxelType::uint16, VoxelType::float32, VoxelType::int64}) {
    const TestVolume written{{130, 150, 170}, type};
    const DenseVolume expected = written;
    const Volume volume = connect().open({file_of(written)});
    const std::vector<VoxelCoord> corners{{-9, 3, 140}, {40, 100, 77}, {129, 149, 169}};
    for (const VoxelCoord step : {VoxelCoord{1, 1, 1}, {3, -2, -1}, {-40, 1, 33}}) {
      const Patches patches{corners, {70, 97, 101}, step};
      Voxels got(volume.bytes_of(patches));
      void* out = nullptr;
      cuda_check(cudaMalloc(&out, got.size()));
      cuda_check(cudaMemsetAsync(out, 0xee, got.size(), cudaStreamPerThread));
      volume.read_to_device(patches, out, got.size(), cudaStreamPerThread);
      cuda_check(cudaMemcpy(got.data(), out, got.size(), cudaMemcpyDeviceToHost));
      cuda_check(cudaFree(out));
      EXPECT_TRUE(same_bytes(got, expected.patches(patches)));
    }
  }
}

__global__ void sample_frame(brickcache_frame frame, float* value) {
  *value = view_of(frame).sample<std::uint16_t>({36.5F, 20.5F, 3.5F}, 0, -1);
}

TEST_F(Gpu, AKernelSamplesAFrameOfTheCInterface) {
  start();
  brickcache_client* client = nullptr;
  brickcache_volume* volume = nullptr;
  brickcache_view* view = nullptr;
  ASSERT_EQ(brickcache_connect(daemon_->socket().c_str(), &client), BRICKCACHE_OK);
  ASSERT_EQ(brickcache_open(client, file_of({VoxelCoord::all(40)}).c_str(), nullptr, &volume), BRICKCACHE_OK);
  ASSERT_EQ(brickcache_create_view(volume, BRICKCACHE_FRAME_LAYOUT, &view), BRICKCACHE_OK);
  brickcache_close(volume);
  brickcache_disconnect(client);
  float* value = nullptr;
  cuda_check(cudaMallocHost(&value, sizeof *value));
  EXPECT_TRUE(eventually([&] {
    brickcache_frame frame{};
    brickcache_view_status status{};
    brickcache_begin_frame(view, nullptr, &frame);
    sample_frame<<<1, 1>>>(frame, value);
    brickcache_end_frame(view, nullptr);
    cuda_check(cudaDeviceSynchronize());
    return brickcache_get_view_status(view, &status) == BRICKCACHE_OK && status.complete != 0;
  }));
  EXPECT_EQ(*value, static_cast<std::uint16_t>(test_voxel(1, 3, 20, 36)));
  cudaFreeHost(value);
  brickcache_destroy_view(view);
}

/// Checks voxels of a cube of 96 through the page table, slowly, so that the host runs frames ahead.
__global__ void check_through_view(DeviceView view, int corner, CheckTotals* totals) {
  const int z = corner + blockIdx.x;
  const int y = (corner * 3) % 160 + threadIdx.x;
  for (int x = corner; x < corner + 96; x += 5) {
    const Float3 position{x + 0.5F, y + 0.5F, z + 0.5F};
    const auto brick = view.find<std::uint16_t>(position, 0);
    __nanosleep(20'000);
    if (brick.level() != 0) continue;
    atomicAdd(&totals->checked, 1);
    if (brick.nearest(position) != static_cast<std::uint16_t>(test_voxel(1, z, y, x)))
      atomicAdd(&totals->wrong, 1);
  }
}

TEST_F(Gpu, FramesInFlightOnTwoStreamsNeverSeeAWrongPage) {
  start();
  View view(connect().open({file_of({VoxelCoord::all(256)})}));
  const GpuChecker streams[2];
  CheckTotals* totals = nullptr;
  cuda_check(cudaMalloc(&totals, sizeof *totals));
  cuda_check(cudaMemset(totals, 0, sizeof *totals));
  cuda_check(cudaDeviceSynchronize());
  for (int frame = 0; frame < 1500; ++frame) {
    cudaStream_t stream = streams[frame / 3 % 2].stream();
    check_through_view<<<96, 96, 0, stream>>>(view.begin_frame(stream), frame % 160, totals);
    view.end_frame(stream);
    if (frame % 8 == 0) cuda_check(cudaStreamSynchronize(stream));
  }
  CheckTotals seen{};
  cuda_check(cudaDeviceSynchronize());
  cuda_check(cudaMemcpy(&seen, totals, sizeof seen, cudaMemcpyDeviceToHost));
  cuda_check(cudaFree(totals));
  EXPECT_EQ(seen.wrong, 0U);
  EXPECT_GT(seen.checked, 10'000'000U);
  EXPECT_GT(figure("/gpu/evictions"), 500U);
}

TEST_F(Gpu, TheBenchmarkReportsLatencyAndRendering) {
  const Finished bench = run_program("brickcache", {"bench", "--json", "--only", "latency,render,flight",
                                                    "--size", "1G", "--rounds", "1", "--dir", folder_ / ""});
  EXPECT_EQ(bench.status, 0) << bench.errors;
  EXPECT_THAT(bench.output, testing::AllOf(testing::HasSubstr("busy_miss_vs_idle"),
                                           testing::HasSubstr("frame_time_vs_in_core"),
                                           testing::HasSubstr("streaming_p99_vs_settled")));
}

/// Gives up after about a minute, so that a failed test cannot hang the GPU.
__global__ void wait_for_gate(const volatile int* open) {
  for (int i = 0; i < 60'000 && *open == 0; ++i) __nanosleep(1'000'000);
}

/// A lease with a kernel on it that does not read it until the test opens a gate.
class SlowKernel : public Gpu {
 protected:
  void SetUp() override {
    Gpu::SetUp();
    if (IsSkipped()) return;
    start();
    flood_path_ = file_of({VoxelCoord::all(256), VoxelType::uint16, 2});
    checker_ = std::make_unique<GpuChecker>();
    volume_ = std::make_unique<Volume>(connect().open({file_of({VoxelCoord::all(40)})}));
    lease_ = volume_->acquire({{}});
    cuda_check(cudaMallocHost(&gate_, sizeof *gate_));
    *gate_ = 0;
    // Once before the gate too: loading a kernel waits for those that run.
    checker_->enqueue(lease_, volume_->info(), 1);
    ASSERT_EQ(checker_->totals().wrong, 0U);
    wait_for_gate<<<1, 1, 0, checker_->stream()>>>(gate_);
    checker_->enqueue(lease_, volume_->info(), 1);
  }

  /// Another process overwrites every slot that it can get, twice. Returns the leases left after that.
  std::uint64_t flood() {
    EXPECT_EQ(run_program("brickcache", {"preload", flood_path_, "--socket", daemon_->socket()}).status, 0);
    EXPECT_GT(figure("/gpu/evictions"), figure("/gpu/bricks"));
    EXPECT_EQ(cudaStreamQuery(checker_->stream()), cudaErrorNotReady) << "the kernel must still be waiting";
    return figure("/leases");
  }

  void open_gate() { *static_cast<volatile int*>(gate_) = 1; }

  unsigned long long wrong_voxels() const {
    const CheckTotals totals = checker_->totals();
    EXPECT_EQ(totals.checked, 2U * 34 * 34 * 34);
    return totals.wrong;
  }

  void TearDown() override {
    if (gate_ != nullptr) {
      open_gate();
      cudaFreeHost(gate_);
    }
    Gpu::TearDown();
  }

  std::string flood_path_;
  std::unique_ptr<GpuChecker> checker_;
  std::unique_ptr<Volume> volume_;
  Lease lease_;
  int* gate_ = nullptr;
};

TEST_F(SlowKernel, ASlotReleasedOnItsStreamIsNotReusedUntilItHasRun) {
  lease_.release(checker_->stream());
  EXPECT_EQ(flood(), 1U);
  open_gate();
  EXPECT_EQ(wrong_voxels(), 0U);
  EXPECT_TRUE(reaches("/leases", 0));
}

// The control: it shows that the flood does overwrite a slot that is given up too early.
TEST_F(SlowKernel, ASlotReleasedOnTheWrongStreamIsReused) {
  lease_.release(cudaStreamPerThread);
  ASSERT_TRUE(reaches("/leases", 0));
  EXPECT_EQ(flood(), 0U);
  open_gate();
  EXPECT_GT(wrong_voxels(), 0U);
}

TEST_F(SlowKernel, ItsStreamDoesNotHoldUpReleasesOnOthers) {
  lease_.release(checker_->stream());
  Lease other = volume_->acquire({{1, 1, 1}});
  other.data();
  other.release(cudaStreamPerThread);
  EXPECT_TRUE(reaches("/leases", 1));
  EXPECT_EQ(cudaStreamQuery(checker_->stream()), cudaErrorNotReady);
}

TEST_F(SlowKernel, ALeaseDroppedWithoutAStreamWaitsForIt) {
  auto dropping = std::async(std::launch::async, [&] { lease_ = {}; });
  EXPECT_EQ(flood(), 1U);
  open_gate();
  dropping.get();
  EXPECT_EQ(wrong_voxels(), 0U);
  EXPECT_TRUE(reaches("/leases", 0));
}

TEST_F(SlowKernel, ItFinishesOnTheRightVoxelsAfterTheDaemonIsKilledAndReplaced) {
  daemon_->process().signal(SIGKILL);
  daemon_->process().wait();
  EXPECT_TRUE(fails_with([&] { volume_->acquire({{1, 1, 1}}); }, ErrorCode::disconnected));
  start();
  EXPECT_EQ(flood(), 0U);
  open_gate();
  EXPECT_EQ(wrong_voxels(), 0U);
  EXPECT_TRUE(holds(connect().open({flood_path_}).acquire({{1, 2, 3}}),
                    {VoxelCoord::all(256), VoxelType::uint16, 2}));
}

TEST_F(SlowKernel, ClosingTheConnectionWaitsForIt) {
  lease_.release(checker_->stream());
  auto closing = std::async(std::launch::async, [&] { volume_.reset(); });
  EXPECT_EQ(flood(), 1U);
  open_gate();
  closing.get();
  EXPECT_EQ(wrong_voxels(), 0U);
  EXPECT_TRUE(reaches("/leases", 0));
}

}  // namespace
}  // namespace brickcache::test
