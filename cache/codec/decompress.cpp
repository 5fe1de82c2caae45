#include "cache/codec/decompress.h"

#include <blosc.h>
#include <bzlib.h>
#include <fmt/format.h>
#include <libdeflate.h>
#include <lz4.h>
#include <lzf.h>
#include <lzma.h>
#include <xxhash.h>
#include <zstd.h>
extern "C" {
#include <szlib.h>
}

#include <algorithm>
#include <array>
#include <climits>

#include "cache/codec/shuffle.h"
#include "proto/error.h"
#include "util/handle.h"

namespace brickcache {
namespace {

[[noreturn]] void damaged_stream(const char* kind) {
  throw Error(ErrorCode::unreadable,
              fmt::format("its {} stream is damaged, or holds more than a chunk", kind));
}

[[noreturn]] void damaged(const std::string& how) {
  throw Error(ErrorCode::unreadable, how);
}

Handle<libdeflate_decompressor*> new_inflater() {
  Handle<libdeflate_decompressor*> state(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (state.get() == nullptr) throw std::bad_alloc();
  return state;
}

int clamped_size(ConstBytes bytes) {
  return static_cast<int>(std::min<std::size_t>(bytes.size(), LZ4_MAX_INPUT_SIZE));
}

}  // namespace

std::size_t inflate_zlib(ConstBytes in, Bytes out) {
  const auto decompressor = new_inflater();
  std::size_t decoded_bytes = 0;
  const libdeflate_result result = libdeflate_zlib_decompress(decompressor.get(), in.data(), in.size(),
                                                              out.data(), out.size(), &decoded_bytes);
  if (result == LIBDEFLATE_BAD_DATA) damaged("its gzip stream is damaged");
  if (result != LIBDEFLATE_SUCCESS) damaged("its gzip stream holds more than a chunk");
  return decoded_bytes;
}

std::size_t decode_hdf5_lz4(ConstBytes in, Bytes out) {
  const auto decode = [&](const Stream& stream) {
    decode_stream(stream, out.data());
    out = out.subspan(stream.bytes);
  };
  return walk_hdf5_lz4(in, out.size(), decode).bytes;
}

void decode_stream(const Stream& stream, std::byte* out) {
  const auto copy = +[](ConstBytes in, Bytes to) {
    if (in.size() == to.size()) copy_bytes(in, to.data());
    return in.size();
  };
  const std::array decoders{copy, decode_lz4_block, inflate_zlib, inflate_gzip, decode_zstd};
  constexpr std::array kNames{"stored", "LZ4", "gzip", "gzip", "zstd"};
  const auto kind = static_cast<std::size_t>(stream.kind);
  if (decoders.at(kind)(stream.stored, {out, stream.bytes}) != stream.bytes) damaged_stream(kNames.at(kind));
}

std::size_t inflate_gzip_member(ConstBytes& in, Bytes out) {
  std::size_t used_bytes = 0;
  std::size_t bytes = 0;
  if (libdeflate_gzip_decompress_ex(new_inflater().get(), in.data(), in.size(), out.data(), out.size(),
                                    &used_bytes, &bytes) != LIBDEFLATE_SUCCESS)
    damaged_stream("gzip");
  in = in.subspan(used_bytes);
  return bytes;
}

std::uint64_t gzip_length(ConstBytes in) {
  if (in.size() < 4) damaged_stream("gzip");
  in = in.last(4);
  return take_little_endian(in, 4);
}

std::size_t inflate_gzip(ConstBytes in, Bytes out) {
  return inflate_gzip_member(in, out);
}

std::size_t decode_zstd(ConstBytes in, Bytes out) {
  const std::size_t bytes = ZSTD_decompress(out.data(), out.size(), in.data(), in.size());
  if (ZSTD_isError(bytes) != 0) damaged_stream("zstd");
  return bytes;
}

std::size_t decode_blosc(ConstBytes in, Bytes out) {
  std::size_t bytes = 0;
  if (blosc_cbuffer_validate(in.data(), in.size(), &bytes) != 0 || bytes > out.size() ||
      blosc_decompress_ctx(in.data(), out.data(), out.size(), 1) != static_cast<int>(bytes))
    damaged_stream("Blosc");
  return bytes;
}

std::size_t decode_bzip2(ConstBytes in, Bytes out) {
  auto bytes = static_cast<unsigned>(clamped_size(out));
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): it only reads them.
  char* const stored = const_cast<char*>(reinterpret_cast<const char*>(in.data()));
  if (BZ2_bzBuffToBuffDecompress(reinterpret_cast<char*>(out.data()), &bytes, stored, clamped_size(in), 0,
                                 0) != BZ_OK)
    damaged_stream("bzip2");
  return bytes;
}

std::size_t decode_xz(ConstBytes in, Bytes out) {
  std::uint64_t most_memory_bytes = 80 << 20;  // The strongest preset needs 65 MiB.
  std::size_t used = 0;
  std::size_t bytes = 0;
  if (lzma_stream_buffer_decode(&most_memory_bytes, 0, nullptr,
                                reinterpret_cast<const std::uint8_t*>(in.data()), &used, in.size(),
                                reinterpret_cast<std::uint8_t*>(out.data()), &bytes, out.size()) != LZMA_OK)
    damaged_stream("xz");
  return bytes;
}

std::size_t decode_lzf(ConstBytes in, Bytes out) {
  const unsigned bytes =
      in.empty() ? 0 : lzf_decompress(in.data(), clamped_size(in), out.data(), clamped_size(out));
  if (bytes == 0) damaged_stream("LZF");
  return bytes;
}

std::size_t decode_lz4_block(ConstBytes in, Bytes out) {
  const int bytes =
      LZ4_decompress_safe(reinterpret_cast<const char*>(in.data()), reinterpret_cast<char*>(out.data()),
                          clamped_size(in), clamped_size(out));
  if (bytes < 0) damaged_stream("LZ4");
  return static_cast<std::size_t>(bytes);
}

std::size_t decode_sized_lz4(ConstBytes in, Bytes out) {
  if (in.size() < 4) damaged_stream("LZ4");
  return decode_lz4_block(in.subspan(4), out);
}

std::size_t decode_java_lz4(ConstBytes in, Bytes out) {
  constexpr std::uint64_t kMagic = 0x4c5a34426c6f636b;
  constexpr std::uint32_t kSeed = 0x9747b28c;
  constexpr std::uint32_t kChecksumBits = 0x0fffffff;
  const auto word = [&] { return take_little_endian(in, 4); };
  for (Bytes rest = out;;) {
    if (take_big_endian(in, 8) != kMagic) damaged_stream("LZ4");
    const bool plain = take_big_endian(in, 1) >> 4 == 1;
    const auto [stored_bytes, bytes, checksum] = std::array{word(), word(), word()};
    if (bytes == 0) return out.size() - rest.size();
    const ConstBytes stored = take_bytes(in, stored_bytes);
    if (bytes > rest.size() || (plain ? stored.size() : decode_lz4_block(stored, rest)) != bytes)
      damaged_stream("LZ4");
    if (plain) copy_bytes(stored, rest.data());
    if (((XXH32(rest.data(), bytes, kSeed) ^ checksum) & kChecksumBits) != 0) damaged_stream("LZ4");
    rest = rest.subspan(bytes);
  }
}

std::size_t decode_szip(ConstBytes in, Bytes out, std::span<const unsigned> parameters) {
  const std::size_t bytes = take_little_endian(in, 4);
  const auto within = [&](std::size_t i, unsigned most) {
    return parameters[i] >= 1 && parameters[i] <= most;
  };
  if (parameters.size() < 4 || bytes > out.size() || !within(1, SZ_MAX_PIXELS_PER_BLOCK) ||
      parameters[1] % 2 != 0 || !within(2, 64) || !within(3, SZ_MAX_PIXELS_PER_SCANLINE))
    damaged_stream("szip");
  SZ_com_t settings{static_cast<int>(parameters[0]), static_cast<int>(parameters[2]),
                    static_cast<int>(parameters[1]), static_cast<int>(parameters[3])};
  std::size_t decoded = bytes;
  if (SZ_BufftoBuffDecompress(out.data(), &decoded, in.data(), in.size(), &settings) != SZ_OK)
    damaged_stream("szip");
  return decoded;
}

std::size_t decode_bitshuffle(ConstBytes in, Bytes out, std::span<const unsigned> parameters) {
  const std::size_t element = parameters.size() > 2 ? parameters[2] : 0;
  Buffer shuffled;
  const auto decode = [&](const Stream& stream) {
    const bool plain = stream.bytes < 8 * element;
    shuffled.resize(stream.bytes);
    decode_stream(stream, plain ? out.data() : shuffled.data());
    if (!plain) unshuffle_bits(shuffled, out.first(stream.bytes), element);
    out = out.subspan(stream.bytes);
  };
  return walk_bitshuffle(in, out.size(), parameters, decode).bytes;
}

}  // namespace brickcache
