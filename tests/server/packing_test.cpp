// Packed tiles, against a real daemon.
#include "client/device_array.h"
#include "tests/support/daemon_test.h"
#include "tests/support/dense_volume.h"
#include "tests/support/test_voxels.h"
#include "tools/harness/synthetic.h"

namespace brickcache::test {
namespace {

/// LZ4 shrinks it a little over twice: the high bytes are all alike, and the low ones mostly noise.
DenseVolume camera_image(VoxelCoord shape) {
  return {shape, VoxelType::uint16,
          [](VoxelCoord at) { return 256 + (at.y % 4 == 0 ? 7 : test_voxel(1, at.z, at.y, at.x) % 256); }};
}

class Packing : public BackendDaemonTest {
 protected:
  Finished preload_to_host(const std::string& path) {
    start({"--host-memory", "64M", "--gpu-memory", "320M", "--decode-memory", "128M", "--readers", "2"});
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

  const std::uint64_t packs = figure("/packed/packs");
  const Volume opened = connect().open({folder_ / "v.h5"});
  for (Batch batch = opened.acquire_async(requests_for(opened.bricks()), {.bulk = true}); !batch.done();) {
    for (const BrickResult& result : batch.wait()) {
      Voxels got(result.lease.bytes());
      result.lease.copy_to_host(got);
      ASSERT_TRUE(same_bytes(got, volume.voxels(result.lease.extent())));
    }
  }
  EXPECT_EQ(figure("/packed/packs"), packs) << "the file was not read again";
  EXPECT_GE(figure("/decoding/gpu_bytes"), volume.bytes.size());

  Voxels whole(volume.bytes.size());
  const VoxelCoord origin;
  opened.read({{&origin, 1}, volume.shape}, whole);
  EXPECT_TRUE(same_bytes(whole, volume.bytes));
  EXPECT_GT(figure("/packed/unpacks"), 0U);
}

TEST_P(Packing, WhatDoesNotShrinkIsKeptPlain) {
  const TestVolume noise{{256, 384, 384}};
  const std::string path = file_of(noise);
  EXPECT_THAT(preload_to_host(path).output, testing::HasSubstr("evicted"));
  EXPECT_EQ(figure("/packed/used_bytes"), figure("/packed/voxel_bytes"));
  expect_all_bricks(connect().open({path}), noise);
}

TEST_P(Packing, ReadsToTheGpuCopyFromTheTilesThatItHasDecoded) {
  start({"--host-memory", "24M", "--gpu-memory", "80M", "--decode-memory", "48M", "--readers", "1"});
  const VoxelCoord shape{290, 270, 260};
  write_volume(folder_ / "v.h5", shape, photon_pattern, Compression::shuffle_gzip, {24, 40, 36});
  const Volume volume = connect().open({folder_ / "v.h5"});
  std::vector<VoxelCoord> corners(40);
  for (std::int64_t i = 0; i < 40; ++i) corners[i] = {i * 53 % 290, i * 97 % 270, i * 71 % 260};
  const VoxelCoord origin;
  for (const Patches& patches : {Patches{corners, {30, 50, 41}}, Patches{corners, {20, 30, 17}, {-2, 1, 3}},
                                 Patches{{&origin, 1}, shape}}) {
    const std::uint64_t before = figure("/decoding/gpu_bytes");
    Voxels got(volume.bytes_of(patches));
    backend_ == BackendKind::cuda ? DeviceArray(volume, patches).copy_to_host(got)
                                  : volume.read_to_device(patches, got.data(), got.size(), {});
    EXPECT_GT(figure("/decoding/gpu_bytes"), before);
    Voxels expected(got.size());
    volume.read(patches, expected);
    EXPECT_TRUE(same_bytes(got, expected));
    ASSERT_TRUE(reaches("/requests/open", 0));
    connect().evict();
  }
}

INSTANTIATE_FOR_BACKENDS(Packing);

}  // namespace
}  // namespace brickcache::test
