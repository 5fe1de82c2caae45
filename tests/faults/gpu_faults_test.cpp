// The cuda back end over a driver that fails. Voxels are read by `brickcache`, through the same stand-in.
#include <fmt/format.h>

#include "tests/faults/fault_test.h"
#include "tests/support/raw_client.h"

namespace brickcache::test {
namespace {

using testing::HasSubstr;

class GpuFaults : public FaultTest {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(stand_ins_ + "/libcuda.so.1"))
      GTEST_SKIP() << "this build has no cuda back end";
    const char* others = std::getenv("LD_LIBRARY_PATH");
    driver_ =
        with_variable("LD_LIBRARY_PATH", stand_ins_ + (others != nullptr ? std::string(":") + others : ""));
  }

  /// Too small for staging, so that it needs no kernel.
  void start_on_gpu() { start_with_faults({"--device", "cuda", "--gpu-memory", "8M"}); }

  /// By way of the slots. Returns the errors, which are none if the voxels were right.
  std::string read_all() const {
    const auto errors_of = [&](std::vector<std::string> words) {
      words.insert(words.end(), {path_, "--socket", daemon_->socket()});
      const Finished run = run_program("brickcache", words);
      return run.status == 0 ? "" : run.errors;
    };
    std::string errors = errors_of({"preload"});
    BrickBox{{}, {1, 2, 3}}.for_each([&](BrickCoord at) {
      if (errors.empty())
        errors = errors_of({"brick", "--at", fmt::format("0,{},{}", at.y, at.x), "-o", folder_ / "out.npy"});
      if (!errors.empty()) return;
      const Voxels voxels = expected_.voxels(BrickFormat{32, 1}.extent(at));
      const std::string file = contents_of(folder_ / "out.npy");
      EXPECT_TRUE(same_bytes(std::as_bytes(std::span(file)).last(voxels.size()), voxels));
    });
    return errors;
  }

  std::string stand_ins_ = sibling_program("../stand-ins");
  Handle<const char*> driver_;
  TestVolume expected_{{20, 40, 70}};
  std::string path_ = file_of(expected_);
};

TEST_F(GpuFaults, ACopyThatFailsOnceCostsItsBricksAndLeavesNoneHalfWritten) {
  start_on_gpu();
  std::int64_t passes = 0;
  for (;; ++passes) {
    connect().evict();
    // Other voxels each time, so that what a slot held before cannot pass for them.
    expected_.seed += 1;
    path_ = file_of(expected_);
    faults().arm(Call::gpu_copy, passes);
    const std::string errors = read_all();
    if (faults().failures == 0) break;
    EXPECT_THAT(errors, HasSubstr("out of memory"));
    ASSERT_EQ(read_all(), "") << "after " << passes;
  }
  EXPECT_GT(passes, 6);
}

TEST_F(GpuFaults, AGpuThatCannotLoadTheKernelsIsPassedOverOrRefusedWithWhatIsNeeded) {
  faults().arm(Call::gpu_kernels, 0, true);
  start_with_faults({"--device", "auto", "--gpu-memory", "8M"});
  EXPECT_EQ(connect().daemon().device.backend, BackendKind::host);
  EXPECT_EQ(read_all(), "");
  EXPECT_TRUE(
      fails_with([&] { start_on_gpu(); }, ErrorCode::disconnected, {"kernels", "compute capability 7.5"}));
}

TEST_F(GpuFaults, CopiesThatFailForGoodEndTheDaemonAndItsClientsAreTold) {
  std::int64_t passes = 0;
  for (;; ++passes) {
    faults().arm(Call::none);
    start_on_gpu();
    faults().arm(Call::gpu_copy, passes, true);
    const std::string errors = read_all();
    if (faults().failures == 0) break;
    EXPECT_THAT(errors, HasSubstr("has gone away"));
    EXPECT_EQ(daemon_->process().wait(), 1);
    EXPECT_THAT(daemon_->log(), HasSubstr("the GPU is lost"));
  }
  EXPECT_GT(passes, 6);
}

TEST_F(GpuFaults, WithoutPinnedMemoryItIsSlowerAndAsRight) {
  faults().arm(Call::gpu_pin, 0, true);
  start_on_gpu();
  EXPECT_EQ(read_all(), "");
  EXPECT_TRUE(reaches("/host/segments_unpinned", 1));
  EXPECT_THAT(daemon_->log(), HasSubstr("A smaller --host-memory"));
}

TEST_F(GpuFaults, WhateverTheDriverRefusesAtTheStartIsNamedAndLeavesNoSocket) {
  std::string causes;
  for (std::int64_t passes = 0; !daemon_; ++passes) {
    faults().arm(Call::gpu_any, passes);
    try {
      start_on_gpu();
      EXPECT_EQ(faults().failures, figure("/host/segments_unpinned")) << "a failure was passed over";
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), testing::ContainsRegex("error: cannot .*: out of memory"));
      ASSERT_FALSE(std::filesystem::exists(folder_ / "socket"));
      causes += error.what();
    }
  }
  EXPECT_THAT(causes, HasSubstr("allocate 8.0 MiB for --gpu-memory"));
  faults().arm(Call::none);
  EXPECT_TRUE(fails_with([&] { start({"--device", "cuda", "--gpu-memory", "1G"}); }, ErrorCode::disconnected,
                         {"has 64.0 MiB free"}));
}

TEST_F(GpuFaults, AReadIntoHostMemoryNeedsNothingOfTheGpu) {
  start_on_gpu();
  faults().arm(Call::gpu_any, 0, true);
  const auto faulty = with_variable(kFaultsVariable, folder_ / "faults");
  const Finished run =
      run_program("brickcache", {"read", path_, "-o", folder_ / "out.npy", "--socket", daemon_->socket()});
  ASSERT_EQ(run.status, 0) << run.errors;
  const Voxels voxels = expected_.voxels(expected_.box());
  const std::string file = contents_of(folder_ / "out.npy");
  EXPECT_TRUE(same_bytes(std::as_bytes(std::span(file)).last(voxels.size()), voxels));
  EXPECT_EQ(faults().failures, 0);
}

TEST_F(GpuFaults, TheHealthCheckFailsWhileTheDaemonsThreadHangsInTheDriver) {
  start_with_faults({"--device", "cuda", "--gpu-memory", "8M", "--http", "0"});
  const std::string log = daemon_->log();
  const std::size_t url = log.find("http://");
  const auto health = [&] {
    ChildProcess({"/usr/bin/env", "curl", "-si", "--noproxy", "*",
                  log.substr(url, log.find(',', url) - url) + "healthz"},
                 folder_ / "out", folder_ / "err")
        .wait();
    return contents_of(folder_ / "out");
  };
  const Volume volume = connect().open({path_});
  all_results(volume.preload(requests_for(volume.bricks()), Target::host));
  ASSERT_TRUE(reaches("/host/segments_pinning", 0));
  faults().hold_gpu_copies = true;
  const Batch lone_brick = volume.acquire_async(requests_for({{}, {1, 1, 1}}));
  ASSERT_TRUE(something_hangs());
  EXPECT_THAT(health(), testing::StartsWith("HTTP/1.1 503"));
  faults().hold_gpu_copies = false;
  EXPECT_THAT(health(), testing::StartsWith("HTTP/1.1 200"));
}

TEST_F(GpuFaults, AClientThatIsKilledDuringItsCopiesLeavesThemTheirSlots) {
  start_on_gpu();
  std::optional<RawClient> client(daemon_->socket());
  wire::AcquireT acquire = client->prepare(path_);
  acquire.wants.emplace_back(NodeId::of_brick({0, 0, 1}).bits(), 0, 0);
  acquire.bulk = true;
  faults().hold_gpu_copies = true;
  client->send(encode(99, acquire));
  ASSERT_TRUE(something_hangs());
  kill_as_a_process(client->socket(), [&] { client.reset(); });
  EXPECT_TRUE(reaches("/clients", 1));
  EXPECT_EQ(connect().evict().held_bricks, 2U);
  faults().hold_gpu_copies = false;
  EXPECT_EQ(read_all(), "");
  EXPECT_TRUE(eventually([&] { return connect().evict().held_bricks == 0; }));
}

}  // namespace
}  // namespace brickcache::test
