#include "cache/codec/chain.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "cache/codec/checksum.h"
#include "cache/codec/decompress.h"
#include "cache/codec/shuffle.h"
#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {

std::size_t Codec::decode(ConstBytes in, Bytes out) const {
  switch (kind) {
    case Kind::zlib:
      return inflate_zlib(in, out);
    case Kind::gzip:
      return inflate_gzip(in, out);
    case Kind::zstd:
      return decode_zstd(in, out);
    case Kind::blosc:
      return decode_blosc(in, out);
    case Kind::bzip2:
      return decode_bzip2(in, out);
    case Kind::xz:
      return decode_xz(in, out);
    case Kind::java_lz4:
      return decode_java_lz4(in, out);
    case Kind::lzf:
      return decode_lzf(in, out);
    case Kind::lz4:
      return decode_lz4_block(in, out);
    case Kind::sized_lz4:
      return decode_sized_lz4(in, out);
    case Kind::hdf5_lz4:
      return decode_hdf5_lz4(in, out);
    case Kind::szip:
      return decode_szip(in, out, parameters);
    case Kind::bitshuffle:
      return decode_bitshuffle(in, out, parameters);
    case Kind::shuffle:
      unshuffle(in, out, parameters.at(0));
      return out.size();
    default:
      return decoder(in, out);
  }
}

namespace {

ConstBytes without_checksum(const Codec& codec, ConstBytes bytes) {
  using enum Codec::Kind;
  if (codec.kind == fletcher32) return without_fletcher32(bytes);
  const SumPlace place = codec.parameters.empty() ? SumPlace::end : SumPlace::start;
  return (codec.kind == crc32c  ? without_crc32c
          : codec.kind == crc32 ? without_crc32
                                : without_adler32)(bytes, place);
}

/// That of a compressor whose chunk is one stream.
std::optional<StreamKind> bare_kind(Codec::Kind kind) {
  using enum Codec::Kind;
  if (kind == zlib) return StreamKind::zlib;
  if (kind == gzip) return StreamKind::gzip;
  if (kind == zstd) return StreamKind::zstd;
  return kind == lz4 || kind == sized_lz4 ? std::optional(StreamKind::lz4) : std::nullopt;
}

const Codec* take_shuffle(std::span<const Codec* const>& codecs) {
  if (codecs.empty() || codecs[0]->kind != Codec::Kind::shuffle) return nullptr;
  return std::exchange(codecs, codecs.subspan(1))[0];
}

Shuffling walk_compressor(const Codec& codec, ConstBytes stored, std::uint64_t bytes,
                          const StreamVisitor& visit) {
  using enum Codec::Kind;
  if (codec.kind == blosc) return walk_blosc(stored, bytes, visit);
  if (codec.kind == hdf5_lz4) return walk_hdf5_lz4(stored, bytes, visit);
  if (codec.kind == bitshuffle) return walk_bitshuffle(stored, bytes, codec.parameters, visit);
  const std::optional<StreamKind> kind = bare_kind(codec.kind);
  if (!kind) throw Error(ErrorCode::unsupported, "only the CPU decodes " + codec.name);
  if (codec.kind == sized_lz4) take_bytes(stored, 4);
  visit({*kind, stored, bytes});
  return {bytes};
}

void undo_codecs(std::span<const Codec* const> codecs, Buffer stored, Bytes out, std::size_t header_bytes) {
  using enum Codec::Kind;
  // Where memory is short, the last step needs no second copy of the chunk.
  const Codec* in_place = Workspace::in_use() && !codecs.empty() && codecs[0]->kind == shuffle &&
                                  std::has_single_bit(codecs[0]->parameters.at(0))
                              ? codecs[0]
                              : nullptr;
  if (in_place != nullptr) codecs = codecs.subspan(1);
  ConstBytes data = ConstBytes(stored).subspan(header_bytes);
  for (; !codecs.empty(); codecs = codecs.first(codecs.size() - 1)) {
    const Codec& codec = *codecs.back();
    if (codec.is_checksum()) {
      data = without_checksum(codec, data);
      continue;
    }
    // Codecs further in may have made the chunk a little longer.
    Buffer next(codecs.size() == 1      ? 0
                : codec.kind == shuffle ? data.size()
                                        : out.size() + out.size() / 8 + kKiB);
    const Bytes target = codecs.size() == 1 ? out : next;
    data = target.first(codec.decode(data, target));
    stored = std::move(next);
  }
  if (data.size() != out.size())
    throw Error(ErrorCode::unreadable, fmt::format("it holds {} bytes, not {}", data.size(), out.size()));
  if (data.data() != out.data()) copy_bytes(data, out.data());
  stored = Buffer();
  if (in_place != nullptr) unshuffle_in_place(out, in_place->parameters[0]);
}

}  // namespace

void decode_chain(std::span<const Codec* const> codecs, Buffer stored, Bytes out) {
  undo_codecs(codecs, std::move(stored), out, 0);
}

void decode_chain(const std::vector<Codec>& codecs, Buffer stored, Bytes out, std::size_t header_bytes) {
  undo_codecs(chain_of(codecs), std::move(stored), out, header_bytes);
}

Shuffling walk_chain(std::span<const Codec* const> codecs, ConstBytes stored, std::uint64_t bytes,
                     const StreamVisitor& visit) {
  for (; !codecs.empty() && codecs.back()->is_checksum(); codecs = codecs.first(codecs.size() - 1))
    stored = without_checksum(*codecs.back(), stored);
  const Codec* const shuffle = take_shuffle(codecs);
  Shuffling found{stored.size()};
  if (codecs.empty()) {
    visit({StreamKind::copy, stored, stored.size()});
  } else {
    found = walk_compressor(*codecs[0], stored, bytes, visit);
  }
  if (codecs.size() > 1 || (shuffle != nullptr && found.shuffle != Shuffle::none))
    throw Error(ErrorCode::unsupported, "its codecs are too many");
  if (found.bytes != bytes) throw Error(ErrorCode::unreadable, "it is too short or too long");
  return shuffle == nullptr ? found
                            : Shuffling{bytes, Shuffle::bytes, shuffle->parameters.at(0), bytes, bytes};
}

std::uint64_t usual_stream_bytes(std::span<const Codec* const> codecs, std::uint64_t chunk_bytes) {
  using enum Codec::Kind;
  while (!codecs.empty() && codecs.back()->is_checksum()) codecs = codecs.first(codecs.size() - 1);
  take_shuffle(codecs);
  const Codec::Kind kind = codecs.size() == 1 ? codecs[0]->kind : other;
  if (kind == blosc || kind == bitshuffle) return std::min(chunk_bytes, (kind == blosc ? 256 : 8) * kKiB);
  if (kind == hdf5_lz4 || bare_kind(kind) == StreamKind::lz4) return chunk_bytes / 4 + 1;
  return bare_kind(kind) ? chunk_bytes : 0;
}

std::vector<const Codec*> chain_of(const std::vector<Codec>& codecs) {
  std::vector<const Codec*> chain(codecs.size());
  std::ranges::transform(codecs, chain.begin(), [](const Codec& codec) { return &codec; });
  return chain;
}

std::string names_of(const std::vector<Codec>& codecs) {
  std::string names;
  for (const Codec& codec : codecs) names += (names.empty() ? "" : "+") + codec.name;
  return names.empty() ? "none" : names;
}

}  // namespace brickcache
