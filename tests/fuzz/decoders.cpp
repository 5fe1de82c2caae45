// The decoders of chunks, and of the cache folder's entries.
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "cache/codec/blosc_range.h"
#include "cache/codec/checksum.h"
#include "cache/codec/decompress.h"
#include "cache/codec/shuffle.h"
#include "cache/codec/tile_packer.h"
#include "cache/store/level_store.h"
#include "cache/warp/on_host.h"
#include "proto/error.h"
#include "tests/fuzz/targets.h"

namespace brickcache::fuzz {
namespace {

/// From a third of the way on. If the whole chunk decodes too, they must agree.
void decode_part_of_blosc(ConstBytes in, std::size_t chunk_bytes) {
  const auto read = [&](std::uint64_t offset, std::uint64_t bytes) {
    invariant(offset + bytes <= in.size(), "only the chunk's own bytes are asked for");
    return Buffer(in.subspan(offset, bytes));
  };
  std::vector<std::byte> part(chunk_bytes / 3 + 1);
  std::vector<std::byte> whole(chunk_bytes);
  try {
    decode_blosc_range({in.size(), read}, chunk_bytes, chunk_bytes / 3, part);
    decode_blosc(in, whole);
  } catch (const Error&) {
    return;
  }
  invariant(std::ranges::equal(part, std::span(whole).subspan(chunk_bytes / 3, part.size())),
            "a range is that of the whole");
}

/// Whatever the GPU's decoders take, the CPU's chain must take too, and decode alike.
void compare_with_device(const Codec& codec, ConstBytes in, std::size_t bytes, std::size_t width) {
  const VoxelBox box{{}, {1, 1, static_cast<std::int64_t>(bytes / width)}};
  std::vector<std::byte> packed(2 * in.size() + bytes + (64 << 10));
  try {
    TilePacker packer(packed, box, width);
    packer.add({in, {&codec}, bytes, false, box, 0, {0, 0, static_cast<std::int64_t>(width)}});
    const PackedSize size = packer.finish();
    packed = {packed.begin(), packed.begin() + size.bytes};
    std::vector<std::uint8_t> decoded(bytes + warp::kOverreadBytes);
    std::vector<std::uint8_t> voxels(bytes);
    if (!warp::decode_on_host({reinterpret_cast<const std::uint8_t*>(packed.data()), decoded.data(),
                               voxels.data(), voxels.data(), size, warp::TileOrder::shape_of(box.hi)},
                              width))
      return;
    packed.assign(reinterpret_cast<const std::byte*>(voxels.data()),
                  reinterpret_cast<const std::byte*>(voxels.data()) + bytes);
  } catch (const Error&) {
    return;
  }
  std::vector<std::byte> expected(bytes);
  try {
    decode_chain({codec}, Buffer(in), expected);
  } catch (const Error&) {
    expected.clear();
  }
  invariant(packed == expected, "the GPU decodes only what the CPU does, and alike");
}

}  // namespace

void decode_chunk(std::string_view input) {
  ConstBytes in = std::as_bytes(std::span(input));
  const std::uint64_t which = take_big_endian(in, 1) % 11;
  const std::size_t room = take_big_endian(in, 2);
  if (which == 9) return load_cache_entry(input.substr(3));
  std::array<unsigned, 5> settings{};
  for (unsigned& setting : std::span(settings).last(3))
    setting = static_cast<unsigned>(take_big_endian(in, 4));
  if (which == 3 && room > 0) decode_part_of_blosc(in, room);
  using enum Codec::Kind;
  constexpr std::array kKinds{zlib, gzip, zstd, blosc, lzf, sized_lz4, hdf5_lz4, bitshuffle};
  for (std::size_t width = 1; width <= 8 && which < kKinds.size() && room > 0 && room % width == 0;
       width *= 2)
    compare_with_device({kKinds.at(which), "", {settings.begin(), settings.end()}}, in, room, width);
  const auto decode = [&](Bytes out) -> std::size_t {
    const std::array plain{inflate_zlib, inflate_gzip,     decode_zstd,    decode_blosc,
                           decode_lzf,   decode_sized_lz4, decode_hdf5_lz4};
    if (which < plain.size()) return plain.at(which)(in, out);
    if (which == 10) return decode_java_lz4(in, out);
    if (which == 7) return decode_bitshuffle(in, out, settings);
    const std::size_t bytes = std::min(in.size(), out.size());
    brickcache::fletcher32(in);
    unshuffle(in.first(bytes), out.first(bytes), 1 + settings[2] % 32);
    return bytes;
  };
  std::vector first(room, std::byte{0x5a});
  std::vector second(room, std::byte{0xa5});
  const std::size_t bytes = decode(first);
  invariant(bytes <= room && decode(second) == bytes, "a decoder keeps to its room");
  first.resize(bytes);
  second.resize(bytes);
  invariant(first == second, "a decoder writes all the bytes that it reports");
}

void load_cache_entry(std::string_view input) {
  const std::filesystem::path cache = scratch_folder() + "/entries";
  const LevelStore store({cache}, {}, {});
  std::array<std::byte, 64> voxels{};
  store.save("entry", voxels, 2, {});
  const std::filesystem::path folder =
      *std::find_if(std::filesystem::directory_iterator(cache / "levels-1"), {},
                    [](const auto& entry) { return entry.is_directory(); });
  const std::string names = folder.filename().string() + "entry";
  const std::uint64_t checksum =
      XXH3_64bits_withSeed(input.data(), input.size(), XXH3_64bits(names.data(), names.size()));
  std::ofstream(folder / "entry").write(reinterpret_cast<const char*>(&checksum), sizeof checksum) << input;
  if (!store.load("entry", voxels, 2)) throw Error(ErrorCode::unreadable, "the entry is damaged");
}

}  // namespace brickcache::fuzz
