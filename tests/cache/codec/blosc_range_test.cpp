#include "cache/codec/blosc_range.h"

#include <blosc.h>

#include <random>

#include "tests/support/expectations.h"
#include "tests/support/test_volume.h"

namespace brickcache::test {
namespace {

Voxels range_of(const Voxels& stored, std::size_t chunk_bytes, std::size_t offset, std::size_t bytes) {
  const auto read = [&](std::uint64_t from, std::uint64_t count) {
    EXPECT_LE(from + count, stored.size());
    const auto part = std::span(stored).subspan(from, count);
    return Buffer(part);
  };
  Voxels out(bytes);
  decode_blosc_range({stored.size(), read}, chunk_bytes, offset, out);
  return out;
}

Voxels compressed(const Voxels& plain, const char* codec, int shuffle, std::size_t block_bytes, int threads) {
  Voxels stored(plain.size() + BLOSC_MAX_OVERHEAD);
  stored.resize(static_cast<std::size_t>(blosc_compress_ctx(
      3, shuffle, 2, plain.size(), plain.data(), stored.data(), stored.size(), codec, block_bytes, threads)));
  return stored;
}

Voxels low_noise(std::mt19937& random, std::size_t bytes) {
  Voxels plain(bytes);
  for (std::size_t i = 0; i < bytes; i += 2) plain[i] = static_cast<std::byte>(random() % 8);
  return plain;
}

TEST(BloscRange, AnyRangeIsThatOfTheWholeChunk) {
  std::mt19937 random(1);
  for (int round = 0; round < 90; ++round) {
    const Voxels plain = low_noise(random, 2 * (1000 + random() % 200'000));
    const Voxels stored = compressed(plain, std::array{"lz4", "zstd", "zlib"}[round % 3], round / 3 % 3,
                                     round % 2 == 0 ? 0 : 4096, 1 + round % 4);
    const std::size_t offset = round % 5 == 0 ? plain.size() - 3 : random() % plain.size();
    const std::size_t bytes = 1 + random() % (plain.size() - offset);
    ASSERT_TRUE(
        same_bytes(range_of(stored, plain.size(), offset, bytes), std::span(plain).subspan(offset, bytes)))
        << "round " << round;
  }
}

TEST(BloscRange, TheUsualBlockIsTheLibrarys) {
  const Voxels plain(2 << 20);
  Voxels stored(plain.size() + BLOSC_MAX_OVERHEAD);
  for (const char* codec : {"lz4", "lz4hc", "blosclz", "zlib", "zstd"}) {
    for (int level = 1; level <= 9; ++level) {
      for (const std::size_t width : {1, 2, 8}) {
        blosc_compress_ctx(level, 1, width, plain.size(), plain.data(), stored.data(), stored.size(), codec,
                           0, 1);
        std::array<std::size_t, 3> sizes{};
        blosc_cbuffer_sizes(stored.data(), sizes.data(), &sizes[1], &sizes[2]);
        EXPECT_EQ(usual_blosc_block_bytes(codec, level, width), sizes[2])
            << codec << " " << level << " " << width;
      }
    }
  }
}

TEST(BloscRange, NoDamageToItsHeaderOrItsStartsLeadsItBeyondTheChunk) {
  std::mt19937 random(2);
  const Voxels plain = low_noise(random, 40'000);
  const Voxels sound = compressed(plain, "zstd", 1, 4096, 1);
  int refused = 0;
  for (std::size_t bit = 0; bit < std::size_t{8} * 56; ++bit) {
    Voxels stored = sound;
    stored[bit / 8] ^= static_cast<std::byte>(1 << bit % 8);
    refused +=
        fails_with([&] { range_of(stored, plain.size(), 0, 20'000); }, ErrorCode::unreadable, {"Blosc"}) ? 1
                                                                                                         : 0;
  }
  EXPECT_GT(refused, 8 * 30);
}

}  // namespace
}  // namespace brickcache::test
