// How often a preload decodes each chunk, at full size: the policy alone, with no voxels behind it.
#include <deque>
#include <functional>
#include <random>

#include "cache/policy/scheduler.h"
#include "proto/byte_size.h"
#include "proto/sweep.h"
#include "tests/support/expectations.h"

namespace brickcache::test {
namespace {

class DryPreload {
 public:
  DryPreload(VoxelCoord shape, VoxelCoord chunk, std::uint64_t host_bytes, std::uint64_t gpu_bytes = 2 * kGiB)
      : plan_(plan_memory({}, {gpu_bytes, host_bytes, std::nullopt, 16, 1, true})),
        info_{shape, chunk, 2 * static_cast<std::uint64_t>(chunk.product())},
        level_(std::make_shared<Level>(LevelId{}, LevelLayout(plan_, info_, 2), plan_.max_zero_nodes)) {
    level_->stream_bytes = info_.chunk_bytes / 4;
  }

  /// Stage by stage, as the command does. Work ends in random order.
  double decodes_per_chunk(Target target, Priority priority = kPreloadPriority + 1) {
    const LevelInfo info = level_->layout.describe(plan_, info_);
    const Sweep sweep = Sweep::for_reading(info, plan_.brick, level_->cores());
    const ClientId client = scheduler_.add_client();
    std::uint64_t batches = 0;
    sweep.for_each([&](const BrickBox& stage) {
      run_until((sweep.stages_in_flight(info) - 1) * sweep.stage_bricks());
      BatchOrder order{{level_}, {}, target, true, false, TimePoint::max()};
      stage.for_each([&](BrickCoord at) { order.wants.push_back({NodeId::of_brick(at), 0, priority}); });
      scheduler_.submit(client, BatchId{++batches}, std::move(order));
    });
    run_until(0);
    return static_cast<double>(counters().tiles.misses) /
           static_cast<double>(
               Grid<TileUnit>{info.chunk.value_or(info.shape)}.cells_touching(info.box()).count());
  }

  CacheCounters counters() const { return scheduler_.counters(); }
  Scheduler& scheduler() { return scheduler_; }
  std::uint64_t most_wanted_meanwhile = 0;  ///< Of the pool, to be ready.

 private:
  void run_until(std::uint64_t open_requests) {
    while (counters().open_requests > open_requests) {
      const Work work = scheduler_.advance({});
      if (counters().open_requests > 0)
        most_wanted_meanwhile = std::max(most_wanted_meanwhile, scheduler_.wanted_ready_bytes());
      for (const Upload& upload : work.uploads)
        due_.emplace_back([this, lane = upload.lane] { scheduler_.finish_upload(lane); });
      for (const ReadJob& job : work.reads)
        due_.emplace_back([this, job] { scheduler_.finish_read(job.id, result_of(job), {}); });
      for (const DecodeJob& job : work.decodes) {
        const DecodeResult result{std::vector(job.tiles.size(), true), {job.bricks.size(), {{1, 1}, true}}};
        due_.emplace_back([this, lane = job.lane, result] { scheduler_.finish_decode(lane, result); });
      }
      if (work.more) continue;
      if (due_.empty()) break;
      std::swap(due_.front(), due_[random_() % due_.size()]);
      due_.front()();
      due_.pop_front();
    }
    ASSERT_LE(counters().open_requests, open_requests) << "the preload is stuck";
  }

  ReadResult result_of(const ReadJob& job) const {
    ReadResult result;
    for (const TileStep& step : job.pack ? job.steps : std::vector<TileStep>()) {
      const auto bytes = static_cast<std::uint32_t>(job.level->layout.bytes_of(step.box));
      result.steps.emplace_back().packed = job.pack == PackAs::plain
                                               ? PackedSize{bytes}
                                               : PackedSize{bytes / 1000 * 430 + bytes % 7919, bytes, 1};
    }
    if (job.pack) return result;
    for (const TileStep& step : job.steps) {
      StepResult& done = result.steps.emplace_back();
      for (const BlockPlace& block : step.blocks) {
        const BrickBox bricks = plan_.brick.covering(block.box.grown(-1));
        auto& pasted = done.bricks.emplace_back();
        (plan_.brick.touching(step.box) & bricks).for_each([&](BrickCoord at) {
          pasted.push_back({static_cast<std::uint16_t>(bricks.index_of(at)), true, {1, 2}});
        });
      }
    }
    return result;
  }

  MemoryPlan plan_;
  LevelInfo info_;
  SharedLevel level_;
  Scheduler scheduler_{plan_};
  std::mt19937 random_;
  std::deque<std::function<void()>> due_;
};

TEST(Rereading, APreloadOfFourTimesTheBudgetDecodesFewChunksTwice) {
  for (const VoxelCoord chunk : {VoxelCoord::all(64), {1, 2048, 2048}, {16, 128, 128}, {2048, 1, 2048}}) {
    for (const Target target : {Target::gpu, Target::host}) {
      EXPECT_LE(DryPreload(VoxelCoord::all(2048), chunk, 4 * kGiB).decodes_per_chunk(target), 1.25)
          << shape_text(chunk) << " to " << static_cast<int>(target);
    }
  }
}

TEST(Rereading, AStreamKeepsToTheMemoryThatIsReadyAndAsksForMoreOnlyAfterwards) {
  DryPreload preload({2048, 1024, 1024}, VoxelCoord::all(64), 16 * kGiB);
  preload.scheduler().set_ready_bytes(500 * kMiB);
  EXPECT_LE(preload.decodes_per_chunk(Target::gpu), 1.01);
  EXPECT_LE(preload.most_wanted_meanwhile, 500 * kMiB);
  preload.scheduler().advance({});
  EXPECT_THAT(preload.scheduler().wanted_ready_bytes(),
              testing::AllOf(testing::Gt(4 * kGiB), testing::Lt(5 * kGiB)));
}

TEST(Rereading, TheDeviceDecodesFewChunksTwice) {
  for (const std::uint64_t gpu_bytes : {8 * kGiB, 40 * kGiB}) {
    for (const VoxelCoord shape : {VoxelCoord{2048, 1024, 1024}, VoxelCoord::all(2048)}) {
      DryPreload preload(shape, VoxelCoord::all(64), 16 * kGiB, gpu_bytes);
      preload.scheduler().set_ready_bytes(500 * kMiB);
      EXPECT_LE(preload.decodes_per_chunk(Target::gpu), gpu_bytes == 8 * kGiB ? 1.7 : 1.05)
          << shape_text(shape) << " in " << size_text(gpu_bytes);
      EXPECT_EQ(preload.counters().uploads.packed_bricks, static_cast<std::uint64_t>(shape.product()) >> 18);
      EXPECT_LE(preload.most_wanted_meanwhile, 500 * kMiB);
    }
  }
}

TEST(Rereading, SlicesThatFillMostOfThePoolAreDecodedOnce) {
  for (std::uint64_t budget = 3800 * kMiB; budget < 5 * kGiB; budget += 200 * kMiB) {
    EXPECT_LE(DryPreload({1024, 2048, 2048}, {1, 2048, 2048}, budget).decodes_per_chunk(Target::host), 1.01)
        << size_text(budget);
  }
}

TEST(Rereading, APreloadThatFitsCompressedEvictsNothing) {
  for (const VoxelCoord chunk : {VoxelCoord::all(64), {1, 1024, 1024}}) {
    DryPreload preload({2560, 1024, 1024}, chunk, 4 * kGiB);
    EXPECT_EQ(preload.decodes_per_chunk(Target::host, kPreloadPriority), 0) << shape_text(chunk);
    EXPECT_EQ(preload.counters().host.evictions, 0U) << shape_text(chunk);
  }
}

}  // namespace
}  // namespace brickcache::test
