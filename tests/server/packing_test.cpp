// The LZ4 tier, against a real daemon.
#include "cache/backend/backend.h"
#include "cache/codec/packed_block.h"
#include "tests/support/daemon_test.h"
#include "tests/support/dense_volume.h"
#include "tests/support/test_voxels.h"

namespace brickcache::test {
namespace {

/// LZ4 shrinks it a little over twice: the high bytes are all alike, and the low ones mostly noise.
DenseVolume camera_image(VoxelCoord shape) {
  return {shape, VoxelType::uint16,
          [](VoxelCoord at) { return 256 + (at.y % 4 == 0 ? 7 : test_voxel(1, at.z, at.y, at.x) % 256); }};
}

TEST(BlockCodec, AnyPartOfAPackedBlockUnpacksAtEveryWidth) {
  for (const VoxelType type : {VoxelType::uint8, VoxelType::int16, VoxelType::float32, VoxelType::uint64}) {
    // Some frames shrink and some do not, and the last is short.
    const Voxels plain = DenseVolume(TestVolume{{41, 130, 130}, type, 1, {{3, 0, 0}, {25, 130, 130}}}).bytes;
    Voxels packed = plain;
    const PackedSizes sizes = pack_in_place(packed, width_of(type));
    ASSERT_GT(sizes.size(), 3U);
    EXPECT_LT(std::ranges::min(sizes), 1000U);
    EXPECT_EQ(std::ranges::max(sizes), kPackedFrameBytes);
    Voxels unpacked(plain.size(), std::byte{0xdd});
    unpack_frames(packed.data(), sizes, 3, sizes.size(), unpacked, width_of(type));
    unpack_frames(packed.data(), sizes, 0, 3, unpacked, width_of(type));
    EXPECT_TRUE(same_bytes(unpacked, plain));
  }
}

TEST(BlockCodec, NoiseIsLeftAsItIs) {
  const Voxels plain = DenseVolume(TestVolume{VoxelCoord::all(100)}).bytes;
  Voxels block = plain;
  EXPECT_TRUE(pack_in_place(block, 2).empty());
  EXPECT_TRUE(same_bytes(block, plain));
}

class Packing : public BackendDaemonTest {
 protected:
  Finished preload_to_host(const std::string& path) {
    start({"--host-memory", "64M", "--gpu-memory", "320M"});
    return run_program("brickcache", {"preload", path, "--to", "host", "--socket", daemon_->socket()});
  }
};

TEST_P(Packing, TheHostHoldsMoreThanItsBudgetsWorthOfVoxels) {
  const DenseVolume volume = camera_image({256, 384, 384});
  volume.write(folder_ / "v.h5", {32, 32, 32});
  EXPECT_THAT(preload_to_host(folder_ / "v.h5").output, testing::HasSubstr("compressed"));
  ASSERT_GT(volume.bytes.size(), figure("/host/budget_bytes"));
  EXPECT_EQ(figure("/host/evictions"), 0U);
  EXPECT_LE(figure("/host/used_bytes"), figure("/host/capacity_bytes"));

  const std::uint64_t decodes = figure("/tiles/misses");
  const Volume opened = connect().open({folder_ / "v.h5"});
  for (Batch batch = opened.acquire_async(requests_for(opened.bricks()), {.bulk = true}); !batch.done();) {
    for (const BrickResult& result : batch.wait()) {
      Voxels got(result.lease.bytes());
      result.lease.copy_to_host(got);
      ASSERT_TRUE(same_bytes(got, volume.voxels(result.lease.extent())));
    }
  }
  EXPECT_EQ(figure("/tiles/misses"), decodes) << "the file was not read again";
  EXPECT_GE(figure("/packed/unpacks") + figure("/uploads/packed_bricks") / 8, 8U)
      << "of 18 blocks, the pool holds 10 plain";
  const bool device_unpacks = backend_ == BackendKind::cuda && open_cuda_device(0)->unpacks();
  EXPECT_EQ(figure("/uploads/packed_bricks") > 0, device_unpacks);
}

TEST_P(Packing, IncompressibleBlocksAreEvictedInstead) {
  const TestVolume noise{{256, 384, 384}};
  const std::string path = file_of(noise);
  EXPECT_THAT(preload_to_host(path).output, testing::HasSubstr("evicted"));
  EXPECT_EQ(figure("/packed/packs"), 0U);
  expect_all_bricks(connect().open({path}), noise);
}

INSTANTIATE_FOR_BACKENDS(Packing);

}  // namespace
}  // namespace brickcache::test
