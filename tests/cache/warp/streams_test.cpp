// The GPU's decoders, on a back end, against the CPU's libraries.
#include <lz4hc.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <random>

#include "cache/backend/backend.h"
#include "cache/codec/tile_packer.h"
#include "cache/reader/unpack.h"
#include "client/pool/pool_view.h"
#include "tests/support/expectations.h"
#include "tests/support/test_volume.h"
#include "util/os/mapping.h"

namespace brickcache::test {
namespace {

/// Runs of noise, of skewed and of equal bytes, and repeats from near and far.
Voxels varied_bytes(std::mt19937& random, std::size_t count) {
  Voxels bytes;
  const bool without_repeats = random() % 7 == 0;
  const std::size_t alphabet = 1 + random() % 256;
  while (bytes.size() < count) {
    const std::size_t kind = without_repeats || bytes.empty() ? random() % 3 : random() % 5;
    const std::size_t back =
        1 + random() % std::clamp<std::size_t>(bytes.size(), 1, random() % 2 == 0 ? 40 : 70'000);
    for (std::size_t left = 1 + random() % (random() % 8 == 0 ? 2000 : 12); left > 0; --left) {
      const std::size_t fresh = kind == 0   ? random() % alphabet
                                : kind == 1 ? std::countr_zero(random() | 1 << 20)
                                : kind == 2 ? std::popcount(random())
                                            : 0;
      bytes.push_back(kind == 3 ? bytes[bytes.size() - back] : static_cast<std::byte>(fresh));
    }
  }
  bytes.resize(count);
  return bytes;
}

/// With any of the library's settings.
Voxels compressed(std::mt19937& random, Codec::Kind kind, Voxels in) {
  const auto below = [&](unsigned limit) { return static_cast<int>(random() % limit); };
  Voxels out(2 * in.size() + 1000);
  if (kind == Codec::Kind::lz4) {
    out.resize(LZ4_compress_HC(reinterpret_cast<const char*>(in.data()), reinterpret_cast<char*>(out.data()),
                               static_cast<int>(in.size()), static_cast<int>(out.size()), 1 + below(9)));
  } else if (kind == Codec::Kind::zstd) {
    const Handle<ZSTD_CCtx*> state(ZSTD_createCCtx(), ZSTD_freeCCtx);
    for (const auto& [setting, value] : {std::pair{ZSTD_c_compressionLevel, below(22) - 3},
                                         {ZSTD_c_checksumFlag, below(4) / 3},
                                         {ZSTD_c_contentSizeFlag, below(2)},
                                         {ZSTD_c_windowLog, 10 * below(2)}})
      ZSTD_CCtx_setParameter(state.get(), setting, value);
    out.resize(ZSTD_compress2(state.get(), out.data(), out.size(), in.data(), in.size()));
  } else {
    z_stream state{};
    deflateInit2(&state, below(10), Z_DEFLATED, kind == Codec::Kind::zlib ? 15 : 31, 1 + below(9), below(5));
    state.next_in = reinterpret_cast<Bytef*>(in.data());
    state.avail_in = static_cast<uInt>(in.size());
    state.next_out = reinterpret_cast<Bytef*>(out.data());
    state.avail_out = static_cast<uInt>(out.size());
    deflate(&state, Z_FINISH);
    out.resize(state.total_out);
    deflateEnd(&state);
  }
  return out;
}

class DeviceDecoders : public testing::TestWithParam<BackendKind> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT(GetParam());
    device_ = GetParam() == BackendKind::cuda ? open_cuda_device(0) : open_host_device();
    plan_ = plan_memory({16, 1},
                        {320 * kMiB, 256 * kMiB, std::nullopt, 1, device_->page_bytes(), true, 256 * kMiB});
    backend_ = device_->make_backend(plan_, arena_.mapping.bytes());
    const Descriptor pool(::dup(backend_->pool_descriptor()));
    view_ = GetParam() == BackendKind::cuda ? map_cuda_pool(pool, backend_->describe()) : map_host_pool(pool);
  }

  /// One row of bytes, as a tile of the next job.
  std::span<std::byte> add(Codec::Kind kind, const Voxels& stored, std::size_t bytes) {
    const VoxelBox box{{}, {1, 1, static_cast<std::int64_t>(bytes)}};
    const Codec codec{kind, ""};
    const std::uint64_t offset =
        job_.tiles.empty() ? 0 : job_.tiles.back().from.offset + job_.tiles.back().from.extent_bytes();
    TilePacker packer(arena_.mapping.bytes().subspan(offset), box, 1);
    packer.add({stored, {&codec}, bytes, false, box, 0, {0, 0, 1}});
    job_.tiles.push_back({{offset, packer.finish()},
                          plan_.device_tiles.offset + std::exchange(used_, used_ + round_up(bytes, 256)),
                          box.hi});
    return arena_.mapping.bytes().subspan(offset, job_.tiles.back().from.size.bytes);
  }

  /// Whatever the device decodes, the CPU must decode alike. Returns how many that were.
  std::size_t decode() {
    const std::vector<bool> decoded = backend_->decode(job_).decoded;
    for (std::size_t i = 0; i < decoded.size(); ++i) {
      if (!decoded[i]) continue;
      const TileDecode& tile = job_.tiles[i];
      Voxels expected(static_cast<std::size_t>(tile.shape.x));
      EXPECT_TRUE(unpack_tile(arena_.mapping.data() + tile.from.offset, tile.from.size,
                              {expected.data(), {{}, tile.shape}, 1}))
          << i;
      Voxels got(expected.size());
      view_->copy_to_host(view_->address(tile.offset), got);
      EXPECT_TRUE(same_bytes(got, expected)) << i;
    }
    return static_cast<std::size_t>(std::ranges::count(decoded, true));
  }

  static constexpr std::array kKinds{Codec::Kind::lz4, Codec::Kind::zlib, Codec::Kind::gzip,
                                     Codec::Kind::zstd};

  std::mt19937 random_{1};
  SharedMemory arena_{"test arena", 32 * kMiB};
  std::unique_ptr<Device> device_;
  MemoryPlan plan_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<PoolView> view_;
  DecodeJob job_{kLanes, 1};
  std::uint64_t used_ = 0;
};

TEST_P(DeviceDecoders, TakeAllThatTheLibrariesWrite) {
  for (std::size_t i = 0; i < 600; ++i) {
    const std::size_t bytes = 1 + random_() % (i % 25 == 0 ? 400'000 : i % 3 == 0 ? 100 : 5000);
    add(kKinds[i % 4], compressed(random_, kKinds[i % 4], varied_bytes(random_, bytes)), bytes);
  }
  EXPECT_EQ(decode(), job_.tiles.size());
}

TEST_P(DeviceDecoders, TakeNothingThatTheLibrariesRefuse) {
  for (std::size_t i = 0; i < 200; ++i) {
    const std::size_t bytes = 1 + random_() % 3000;
    const Voxels sound = compressed(random_, kKinds[i % 4], varied_bytes(random_, bytes));
    for (int variant = 0; variant < 10; ++variant) {
      Voxels stored = sound;
      if (variant < 8)
        stored[random_() % std::min<std::size_t>(stored.size(), variant < 4 ? 40 : SIZE_MAX)] ^=
            static_cast<std::byte>(1 << variant);
      if (variant == 8) stored.resize(random_() % stored.size());
      add(kKinds[i % 4], stored, bytes + (variant == 9 ? 1 : 0));
    }
  }
  const std::size_t taken = decode();
  EXPECT_GT(taken, 100U) << "LZ4 has no checksum";
  EXPECT_LT(taken, 1000U);
}

TEST_P(DeviceDecoders, RefuseRecordsThatPointOutOfTheirTile) {
  const Voxels stored = compressed(random_, Codec::Kind::lz4, varied_bytes(random_, 1000));
  // The head's two words, and counted from the end, those of the stream and of the chunk that say where or
  // how much.
  for (const int word : {0, 1, -1, -2, -3, -4, -5, -6, -7, -8, -9, -10, -11, -12, -15, -17, -18, -19}) {
    const std::span tile = add(Codec::Kind::lz4, stored, 1000);
    std::ranges::fill(word < 0 ? tile.last(-4L * word).first(4) : tile.subspan(4L * word, 4),
                      std::byte{0xf0});
  }
  EXPECT_EQ(decode(), 0U);
}

INSTANTIATE_FOR_BACKENDS(DeviceDecoders);

}  // namespace
}  // namespace brickcache::test
