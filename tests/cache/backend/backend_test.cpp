// The contract of a back end, checked through the mapping that a client makes.
#include "cache/backend/backend.h"

#include <unistd.h>

#include <future>

#include "client/pool/pool_view.h"
#include "proto/byte_size.h"
#include "tests/support/expectations.h"
#include "tests/support/test_volume.h"
#include "util/os/mapping.h"

namespace brickcache::test {
namespace {

constexpr std::array kTypeOfEachWidth{VoxelType::uint8, VoxelType::uint16, VoxelType::uint32,
                                      VoxelType::uint64};

class BackendContract : public testing::TestWithParam<BackendKind> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT(GetParam());
    device_ = GetParam() == BackendKind::cuda ? open_cuda_device(0) : open_host_device();
  }

  void create(BrickFormat brick, std::uint64_t gpu_bytes = 640 * kMiB) {
    view_.reset();
    backend_.reset();
    plan_ = plan_memory(brick, {gpu_bytes, 256 * kMiB, std::nullopt, 1, device_->page_bytes()});
    backend_ = device_->make_backend(plan_, arena_.mapping.bytes());
    const Descriptor pool(::dup(backend_->pool_descriptor()));
    view_ = GetParam() == BackendKind::cuda ? map_cuda_pool(pool, backend_->describe()) : map_host_pool(pool);
  }

  struct Staged {
    TestVolume block;
    Upload upload;
  };

  /// Puts a block in the lane's part of the arena, and cuts its bricks into slots in reverse order.
  Staged stage(std::size_t lane, BrickCoord bricks, VoxelType type, bool whole_block) {
    const VoxelBox box = plan_.brick.core(BrickBox{{}, bricks}).grown(plan_.brick.ghost);
    Staged staged{{box.shape(), type, ++seed_}, {lane, width_of(type), whole_block, {}}};
    const std::uint64_t block_offset = lane * 8 * kMiB + kAlignmentBytes;
    std::ranges::copy(staged.block.voxels(staged.block.box()), arena_.mapping.data() + block_offset);
    auto slot = static_cast<std::uint64_t>(bricks.product()) * (lane + 1);
    BrickBox{{}, bricks}.for_each([&](BrickCoord at) {
      staged.upload.copies.push_back(
          {block_offset, box.shape(), plan_.brick.core(at).lo,
           plan_.slots.slab_offset(0) + --slot * plan_.slots.slot_bytes(width_of(type))});
    });
    return staged;
  }

  void expect_in_slots(const Staged& staged) const {
    for (const BrickCopy& copy : staged.upload.copies) {
      const Voxels expected =
          staged.block.voxels({copy.origin, copy.origin + VoxelCoord::all(plan_.brick.edge())});
      ASSERT_TRUE(same_bytes(read(copy.slot_offset, expected.size()), expected)) << to_string(copy.origin);
    }
  }

  void expect_copied(const Staged& staged) const {
    backend_->copy(staged.upload);
    expect_in_slots(staged);
  }

  Voxels read(std::uint64_t offset, std::size_t bytes) const {
    Voxels voxels(bytes, std::byte{0xee});
    view_->copy_to_host(view_->address(offset), voxels);
    return voxels;
  }

  SharedMemory arena_{"test arena", 32 * kMiB};
  std::unique_ptr<Device> device_;
  MemoryPlan plan_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<PoolView> view_;
  std::uint64_t seed_ = 0;
};

TEST_P(BackendContract, BothPathsCutTheRightVoxelsAtEveryWidthAndGhost) {
  for (const BrickFormat brick : {BrickFormat{16, 0}, {17, 1}, {32, 2}, {64, 1}}) {
    create(brick);
    for (const VoxelType type : kTypeOfEachWidth) {
      for (const bool whole_block : {false, true}) {
        SCOPED_TRACE(testing::Message()
                     << brick.size << ", " << traits_of(type).name << ", whole: " << whole_block);
        expect_copied(stage(0, {1, 2, 3}, type, whole_block));
      }
    }
  }
}

TEST_P(BackendContract, ABlockOfFiveHundredAndTwelveBricksIsCutWhole) {
  create({16, 1});
  expect_copied(stage(0, BrickCoord::all(8), VoxelType::uint16, true));
}

TEST_P(BackendContract, ACopyWritesItsSlotAndNothingElse) {
  create({17, 1}, 8 * kMiB);
  for (const bool whole_block : {false, true}) {
    Staged staged = stage(0, {2, 2, 2}, VoxelType::uint16, whole_block);
    staged.upload.copies = {staged.upload.copies[3]};
    expect_copied(staged);
    Voxels pool = read(kZeroSlotOffset, plan_.slots.pool_bytes());
    std::ranges::fill(std::span(pool).subspan(staged.upload.copies[0].slot_offset, 2 * plan_.brick.voxels()),
                      std::byte{0});
    EXPECT_TRUE(same_bytes(pool, Voxels(pool.size())));
  }
}

TEST_P(BackendContract, LanesRunAtOnceBeforeDuringAndAfterPinning) {
  create({32, 1});
  for (int round = 0; round < 4; ++round) {
    std::vector<Staged> staged;
    std::vector<std::future<void>> running;
    staged.reserve(kLanes);
    for (std::size_t lane = 0; lane < kLanes; ++lane)
      staged.push_back(stage(lane, {3, 4, 5}, VoxelType::uint16, lane % 2 == 0));
    if (round == 1)
      running.push_back(std::async(std::launch::async, [&] { backend_->pin(arena_.mapping.bytes()); }));
    for (const Staged& each : staged)
      running.push_back(std::async(std::launch::async, [&] { backend_->copy(each.upload); }));
    for (auto& task : running) task.get();
    for (const Staged& each : staged) expect_in_slots(each);
  }
}

TEST_P(BackendContract, ThePoolKeepsToItsBudgetAndOutlivesTheBackEnd) {
  create({32, 1}, 33 * kMiB);
  EXPECT_EQ(backend_->describe().backend, GetParam());
  EXPECT_LE(backend_->describe().pool_bytes, 33 * kMiB);
  EXPECT_GE(backend_->describe().pool_bytes, plan_.slots.pool_bytes());
  const Staged staged = stage(0, {1, 1, 2}, VoxelType::uint8, false);
  backend_->copy(staged.upload);
  backend_.reset();
  expect_in_slots(staged);
}

INSTANTIATE_FOR_BACKENDS(BackendContract);

TEST(HostBackend, ItsDescriptorCannotBeMappedForWriting) {
  const auto device = open_host_device();
  const auto backend = device->make_backend(plan_memory({}, {16 * kMiB, 16 * kMiB}), {});
  const Descriptor pool(::dup(backend->pool_descriptor()));
  EXPECT_TRUE(
      fails_with([&] { Mapping(pool, Mapping::Access::write); }, ErrorCode::system, {"Permission denied"}));
}

}  // namespace
}  // namespace brickcache::test
