// Every way of storing voxels reads back bit for bit, and damage is never mistaken for voxels.
#include <libdeflate.h>
#include <lz4.h>

#include <boost/endian/conversion.hpp>
#include <cstring>
#include <filesystem>

#include "cache/source/hdf5/chunks.h"
#include "server/catalog/level_source.h"
#include "tests/cache/source/hdf5_fixture.h"

namespace brickcache::test {
namespace {

using Hdf5Storage = Hdf5Test;

template <class Word>
void append_big_endian(Voxels& out, Word value) {
  const Word swapped = boost::endian::native_to_big(value);
  std::ranges::copy(std::as_bytes(std::span(&swapped, 1)), std::back_inserter(out));
}

Voxels lz4_chunk(std::span<const std::byte> plain, std::uint32_t block_bytes) {
  Voxels out;
  append_big_endian<std::uint64_t>(out, plain.size());
  append_big_endian(out, block_bytes);
  while (!plain.empty()) {
    const auto block = plain.first(std::min<std::size_t>(block_bytes, plain.size()));
    Voxels packed(block.size() - 1);
    packed.resize(static_cast<std::size_t>(LZ4_compress_default(
        reinterpret_cast<const char*>(block.data()), reinterpret_cast<char*>(packed.data()),
        static_cast<int>(block.size()), static_cast<int>(packed.size()))));
    if (packed.empty()) packed.assign(block.begin(), block.end());
    append_big_endian(out, static_cast<std::uint32_t>(packed.size()));
    out.insert(out.end(), packed.begin(), packed.end());
    plain = plain.subspan(block.size());
  }
  return out;
}

Voxels gzip_chunk(const Voxels& plain) {
  const Handle<libdeflate_compressor*> compressor(libdeflate_alloc_compressor(1), libdeflate_free_compressor);
  Voxels out(plain.size() + 1024);
  out.resize(libdeflate_zlib_compress(compressor.get(), plain.data(), plain.size(), out.data(), out.size()));
  return out;
}

void add_gzip(hid_t creation) {
  checked(H5Pset_deflate(creation, 1));
}

void add_lz4(hid_t creation) {
  // The built-in filter only decodes, and libhdf5 creates no array with such a one.
  if (H5Zfilter_avail(kLz4Filter) > 0) checked(H5Zunregister(kLz4Filter));
  checked(H5Pset_filter(creation, kLz4Filter, H5Z_FLAG_OPTIONAL, 0, nullptr));
}

/// Two chunks of 16³; the first is half zero, so that some of it compresses.
const TestVolume kTwoChunks{{16, 16, 32}, VoxelType::uint16, 1, {{}, {8, 16, 16}}};
const VoxelBox kFirstChunk{{}, {16, 16, 16}};
const VoxelBox kSecondChunk{{0, 0, 16}, {16, 16, 32}};

TestArray two_chunks(const std::string& path, void (*configure)(hid_t)) {
  return {
      create_file(path).get(), dims_of(kTwoChunks.shape), {.chunk = {16, 16, 16}, .configure = configure}};
}

TEST_F(Hdf5Storage, FiltersAndTypesThatOnlyLibhdf5KnowsAreRead) {
  std::vector<std::int32_t> values(std::size_t{20} * 20 * 20);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<std::int32_t>(i * 7 % 1000) - 500;
  const auto bytes = std::as_bytes(std::span(values));
  const auto twelve_bits = owned(H5Tcopy(H5T_STD_I32BE));
  checked(H5Tset_precision(twelve_bits.get(), 12));
  checked(H5Tset_offset(twelve_bits.get(), 3));
  const std::vector<TestArray::Options> ways{
      {H5T_NATIVE_INT32,
       {8, 8, 8},
       [](hid_t creation) { checked(H5Pset_scaleoffset(creation, H5Z_SO_INT, 0)); }},
      {H5T_NATIVE_INT32,
       {8, 8, 8},
       [](hid_t creation) { checked(H5Pset_szip(creation, H5_SZIP_NN_OPTION_MASK, 16)); }},
      {twelve_bits.get(), {8, 8, 8}, [](hid_t creation) { checked(H5Pset_nbit(creation)); }},
      {H5T_NATIVE_INT32,
       {8, 8, 8},
       [](hid_t creation) { checked(H5Pset_scaleoffset(creation, H5Z_SO_INT, 32)); }},
      {twelve_bits.get(), {8, 8, 8}, add_gzip}};
  for (const TestArray::Options& way : ways) {
    TestArray(create_file(path_).get(), {20, 20, 20}, way).write_all(H5T_NATIVE_INT32, bytes);
    EXPECT_TRUE(reads_as({path_}, {bytes.begin(), bytes.end()})) << &way - ways.data();
  }
}

TEST_F(Hdf5Storage, Lz4IsBuiltIn) {
  for (const std::uint32_t block_bytes : {1000U, 8192U, 1U << 30}) {
    {
      const TestArray array = two_chunks(path_, add_lz4);
      for (const VoxelBox& chunk : {kFirstChunk, kSecondChunk})
        array.write_chunk(chunk.lo, lz4_chunk(kTwoChunks.voxels(chunk), block_bytes));
    }
    EXPECT_TRUE(reads_as({path_}, kTwoChunks.voxels(kTwoChunks.box()))) << block_bytes;
  }
}

TEST_F(Hdf5Storage, Lz4AlsoWorksInsideLibhdf5sPipeline) {
  {
    const TestArray array = two_chunks(path_, [](hid_t creation) {
      checked(H5Pset_scaleoffset(creation, H5Z_SO_INT, 16));
      add_lz4(creation);
    });
    array.write_chunk(kFirstChunk.lo, lz4_chunk(kTwoChunks.voxels(kFirstChunk), 4096));
    array.write_chunk(kSecondChunk.lo, Voxels(40, std::byte{0xff}));
  }
  const auto source = open_test_source({path_});
  EXPECT_TRUE(same_bytes(read(*source, kFirstChunk).voxels, kTwoChunks.voxels(kFirstChunk)));
  EXPECT_TRUE(is_error(read(*source, kSecondChunk).damage.at(0).error.get(), ErrorCode::unreadable, {"LZ4"}));
}

TEST_F(Hdf5Storage, AChunksFilterMaskIsHonoured) {
  {
    const TestArray array = two_chunks(path_, add_gzip);
    array.write_chunk(kFirstChunk.lo, gzip_chunk(kTwoChunks.voxels(kFirstChunk)));
    array.write_chunk(kSecondChunk.lo, kTwoChunks.voxels(kSecondChunk), 1);
  }
  EXPECT_TRUE(reads_as({path_}, kTwoChunks.voxels(kTwoChunks.box())));
}

TEST_F(Hdf5Storage, ADamagedOrShortChunkFailsAlone) {
  const Voxels plain = kTwoChunks.voxels(kSecondChunk);
  const Voxels half(plain.begin(), plain.begin() + 4096);
  const auto cut = [](Voxels stored) { return Voxels(stored.begin(), stored.end() - 9); };
  struct Case {
    void (*configure)(hid_t);
    Voxels stored;
    std::uint32_t skipped_filters = 0;
  };
  const auto add_checksum = [](hid_t creation) { checked(H5Pset_fletcher32(creation)); };
  const std::vector<Case> cases{{add_gzip, cut(gzip_chunk(plain))},
                                {add_gzip, gzip_chunk(half)},
                                {add_gzip, half, 1},
                                {add_lz4, cut(lz4_chunk(plain, 1000))},
                                {add_lz4, lz4_chunk(half, 1000)},
                                {add_lz4, lz4_chunk({}, 0)},
                                {add_checksum, Voxels(plain.size() + 4, std::byte{1})},
                                {add_checksum, Voxels(2)}};
  for (const Case& each : cases) {
    SCOPED_TRACE(&each - cases.data());
    {
      const TestArray array = two_chunks(path_, each.configure);
      array.write_chunk(kFirstChunk.lo, kTwoChunks.voxels(kFirstChunk), 1);
      array.write_chunk(kSecondChunk.lo, each.stored, each.skipped_filters);
    }
    const Read got = read_all({path_});
    ASSERT_EQ(got.damage.size(), 1U);
    EXPECT_EQ(got.damage[0].box, kSecondChunk);
    EXPECT_TRUE(is_error(got.damage[0].error.get(), ErrorCode::unreadable, {"0:16,0:16,16:32"}));
  }
}

TEST_F(Hdf5Storage, ADamagedIndexIsNotAnUnwrittenChunk) {
  two_chunks(path_, add_gzip).write_box(kTwoChunks, kFirstChunk);
  patch_file(path_, "TREE\x01", "XXXX");
  EXPECT_EQ(read_all({path_}).damage.size(), 2U);
  EXPECT_FALSE(open_test_source({path_})->written());
}

TEST_F(Hdf5Storage, ADamagedKeyInTheIndexDoesNotHideAChunk) {
  using namespace std::string_view_literals;
  // The second chunk's key ends in its x and a zero, 8 bytes each. It moves out, or onto the first chunk.
  for (const auto damaged : {"\x10\x01"sv, "\0"sv}) {
    two_chunks(path_, add_gzip).write_box(kTwoChunks, kTwoChunks.box());
    const std::string zeros(16, '\0');
    patch_file(path_, zeros + '\x10' + zeros.substr(1), zeros + std::string(damaged));
    const auto source = open_test_source({path_});
    EXPECT_TRUE(
        is_error(read(*source, kSecondChunk).damage.at(0).error.get(), ErrorCode::unreadable, {"index"}));
  }
}

TEST_F(Hdf5Storage, AShortChunkOfPackedOrOddVoxelsIsDamageToo) {
  const auto twelve_bits = owned(H5Tcopy(H5T_NATIVE_UINT16));
  checked(H5Tset_precision(twelve_bits.get(), 12));
  Voxels packed(100);
  packed[0] = std::byte{9};
  const auto add_scale_offset = [](hid_t creation) { checked(H5Pset_scaleoffset(creation, H5Z_SO_INT, 0)); };
  const std::vector<std::pair<TestArray::Options, Voxels>> cases{
      {{twelve_bits.get(), {16, 16, 16}, add_gzip}, gzip_chunk(packed)},
      {{twelve_bits.get(), {16, 16, 16}, [](hid_t creation) { checked(H5Pset_nbit(creation)); }}, packed},
      {{H5T_NATIVE_UINT16, {16, 16, 16}, add_scale_offset}, packed},
      {{H5T_NATIVE_UINT16,
        {16, 16, 16},
        [&](hid_t creation) {
          add_scale_offset(creation);
          add_gzip(creation);
        }},
       gzip_chunk(packed)}};
  for (const auto& [options, stored] : cases) {
    TestArray(create_file(path_).get(), {16, 16, 16}, options).write_chunk({}, stored);
    EXPECT_TRUE(is_error(read_all({path_}).damage.at(0).error.get(), ErrorCode::unreadable, {"holds 100"}));
  }
}

TEST_F(Hdf5Storage, AMissingFilterIsNamedAndFailsOnlyTheChunksThatUseIt) {
  {
    const TestArray array = two_chunks(
        path_, [](hid_t creation) { H5Pset_filter(creation, 40123, H5Z_FLAG_OPTIONAL, 0, nullptr); });
    array.write_chunk(kFirstChunk.lo, kTwoChunks.voxels(kFirstChunk), 1);
    array.write_chunk(kSecondChunk.lo, Voxels(20));
  }
  const Read got = read_all({path_});
  ASSERT_EQ(got.damage.size(), 1U);
  EXPECT_TRUE(is_error(got.damage[0].error.get(), ErrorCode::unsupported, {"40123", "HDF5_PLUGIN_PATH"}));
}

TEST_F(Hdf5Storage, UnwrittenChunksHoldTheFillValue) {
  two_chunks(path_, [](hid_t creation) {
    const std::uint16_t fill = 0x0707;
    checked(H5Pset_fill_value(creation, H5T_NATIVE_UINT16, &fill));
  });
  EXPECT_TRUE(reads_as({path_}, Voxels(16384, std::byte{7})));
  EXPECT_FALSE(open_test_source({path_})->may_be_sparse());
}

TEST_F(Hdf5Storage, AFillOfMinusZeroIsNotZero) {
  const float fill = -0.0F;
  TestArray(create_file(path_).get(), {64, 64, 64}, {H5T_NATIVE_FLOAT, {8, 8, 8}, [&](hid_t creation) {
                                                       H5Pset_fill_value(creation, H5T_NATIVE_FLOAT, &fill);
                                                     }});
  EXPECT_FALSE(open_test_source({path_})->may_be_sparse());
}

TEST_F(Hdf5Storage, AFileThatNeverFillsDoesNotShowTheLastTenant) {
  two_chunks(path_, [](hid_t creation) { checked(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER)); });
  EXPECT_TRUE(reads_as({path_}, Voxels(16384)));
}

TEST_F(Hdf5Storage, TheWrittenChunksAreListedFromEveryKindOfIndex) {
  const TestVolume volume{{400, 400, 404}};
  const std::vector<VoxelBox> written{
      {{0, 8, 16}, {8, 16, 24}}, {{80, 0, 0}, {88, 8, 8}}, {{392, 392, 400}, {400, 400, 404}}};
  const hsize_t any = H5S_UNLIMITED;
  for (const auto& [newest, max_shape] :
       std::vector<std::pair<bool, std::vector<hsize_t>>>{{false, {}},
                                                          {true, {}},
                                                          {true, {any, 400, 404}},
                                                          {true, {any, any, any}},
                                                          {true, {400, 400, any}}}) {
    {
      const TestArray array(create_file(path_, newest).get(), dims_of(volume.shape),
                            {.chunk = {8, 8, 8}, .max_shape = max_shape});
      for (const VoxelBox& box : written) array.write_box(volume, box);
    }
    const auto source = open_test_source({path_});
    EXPECT_TRUE(source->may_be_sparse());
    // libhdf5 1.10 misprints an index whose one unlimited axis is not the first. No list is right too.
    const bool may_decline = !max_shape.empty() && max_shape[0] != any;
    EXPECT_EQ(source->written().value_or(may_decline ? written : std::vector<VoxelBox>()), written);
  }
}

TEST_F(Hdf5Storage, AnUnfinishedCopyIsRefused) {
  kTwoChunks.write(path_);
  std::filesystem::resize_file(path_, 6000);
  EXPECT_TRUE(refuses({path_}, ErrorCode::unreadable, {"truncated"}));
}

}  // namespace
}  // namespace brickcache::test
