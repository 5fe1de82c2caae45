#include "cache/codec/tile_packer.h"

#include <lz4.h>

#include <cstring>

#include "cache/codec/shuffle.h"
#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::size_t kPackedFrameBytes = 32 * kKiB;

std::uint32_t narrowed(std::uint64_t number) {
  return static_cast<std::uint32_t>(number);
}

void require_room(bool there) {
  if (!there) throw Error(ErrorCode::over_limit, "the chunk is too large to be kept as it is stored");
}

}  // namespace

void TilePacker::add_stream(const Stream& stream) {
  require_room(used_bytes_ + stream.stored.size() + (streams_.size() + 1) * sizeof(StreamRecord) <=
                   room_.size() &&
               decoded_bytes_ + stream.bytes <= kMaxDecodedShare * room_.size());
  streams_.push_back({stream.kind, narrowed(used_bytes_), narrowed(stream.stored.size()),
                      narrowed(decoded_bytes_), narrowed(stream.bytes)});
  copy_bytes(stream.stored, room_.data() + used_bytes_);
  used_bytes_ += stream.stored.size();
  decoded_bytes_ += stream.bytes;
}

void TilePacker::add_record(const StoredChunk& chunk, const Shuffling& shuffling) {
  if (shuffling.shuffle != Shuffle::none && shuffling.element_bytes != width_)
    throw Error(ErrorCode::unsupported, "it is not shuffled by voxels");
  ChunkRecord& record = chunks_.emplace_back(
      ChunkRecord{narrowed(decoded_bytes_ - shuffling.bytes), narrowed(shuffling.shuffled_bytes / width_),
                  narrowed(std::clamp<std::uint64_t>(shuffling.block_bytes / width_, 1,
                                                     kMaxPackedTileBytes * kMaxDecodedShare)),
                  shuffling.shuffle, chunk.big_endian && width_ > 1, narrowed(chunk.first / width_)});
  for (int i = 0; i < kAxes; ++i) {
    record.strides[i] = narrowed(chunk.strides[i] / width_);
    record.corner[i] = narrowed(chunk.region.lo[i] - tile_.lo[i]);
    record.shape[i] = narrowed(chunk.region.shape()[i]);
  }
  voxels_ += chunk.region.count();
}

void TilePacker::add(const StoredChunk& chunk) {
  add_record(chunk, walk_chain(chunk.codecs, chunk.bytes, chunk.decoded_bytes,
                               [&](const Stream& stream) { add_stream(stream); }));
}

PackedSize TilePacker::finish() {
  invariant(voxels_ == tile_.count(), "a packed tile's chunks cover it");
  const PackedHead head{narrowed(round_up(used_bytes_, 4)), narrowed(chunks_.size())};
  const ConstBytes chunks = std::as_bytes(std::span(chunks_));
  const ConstBytes streams = std::as_bytes(std::span(streams_));
  PackedSize size{narrowed(head.records + chunks.size() + streams.size()), narrowed(decoded_bytes_),
                  narrowed(streams_.size())};
  require_room(size.bytes <= room_.size());
  std::memcpy(room_.data(), &head, sizeof head);
  copy_bytes(streams, copy_bytes(chunks, room_.data() + head.records));
  for (const StreamRecord& stream : streams_) size.kinds |= bit_of(stream.kind);
  return size;
}

PackedSize TilePacker::pack(const ConstVoxelView& tile, Bytes room) {
  TilePacker packer(room, tile.box, tile.width);
  const ConstBytes voxels(tile.data, tile.bytes());
  Buffer shuffled(kPackedFrameBytes);
  Buffer compressed(kPackedFrameBytes);
  for (std::size_t done = 0; done < voxels.size(); done += kPackedFrameBytes) {
    const std::size_t bytes = std::min(kPackedFrameBytes, voxels.size() - done);
    shuffle(voxels.subspan(done, bytes), shuffled, tile.width);
    const auto size = static_cast<std::size_t>(LZ4_compress_default(
        reinterpret_cast<const char*>(shuffled.data()), reinterpret_cast<char*>(compressed.data()),
        static_cast<int>(bytes), static_cast<int>(bytes) - 1));
    packer.add_stream(size > 0 ? Stream{StreamKind::lz4, {compressed.data(), size}, bytes}
                               : Stream{StreamKind::copy, {shuffled.data(), bytes}, bytes});
  }
  const auto row = static_cast<std::int64_t>(tile.row_bytes());
  packer.add_record({{},
                     {},
                     voxels.size(),
                     false,
                     tile.box,
                     0,
                     {row * tile.box.shape().y, row, static_cast<std::int64_t>(tile.width)}},
                    {voxels.size(), Shuffle::bytes, tile.width, kPackedFrameBytes, voxels.size()});
  if (const PackedSize size = packer.finish(); size.bytes <= voxels.size() / 10 * 9) return size;
  copy_bytes(voxels, room.data());
  return {narrowed(voxels.size())};
}

}  // namespace brickcache
