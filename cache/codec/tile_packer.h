// Writes a packed tile: see cache/model/packed_format.h.
#pragma once

#include "cache/codec/chain.h"
#include "util/voxels/copy.h"

namespace brickcache {

struct StoredChunk {
  ConstBytes bytes{};
  std::vector<const Codec*> codecs{};
  std::uint64_t decoded_bytes = 0;
  bool big_endian = false;

  /// Its part of the tile, and where that lies in the decoded bytes.
  VoxelBox region{};
  std::uint64_t first = 0;
  VoxelCoord strides{};
};

class TilePacker {
 public:
  /// `room` is aligned to four bytes.
  TilePacker(Bytes room, const VoxelBox& tile, std::size_t width) : room_(room), tile_(tile), width_(width) {}

  /// Throws `unreadable` if it is seen to be damaged, `unsupported` if only the CPU can decode it, and
  /// `over_limit` if the room is too small.
  void add(const StoredChunk& chunk);

  /// The chunks must cover the tile.
  PackedSize finish();

  /// For voxels that are not stored in such chunks: shuffled, and in short streams of LZ4. If that does not
  /// pay, they stay plain.
  static PackedSize pack(const ConstVoxelView& tile, Bytes room);

 private:
  void add_stream(const Stream& stream);
  void add_record(const StoredChunk& chunk, const Shuffling& shuffling);

  Bytes room_;
  VoxelBox tile_;
  std::size_t width_;
  std::uint64_t used_bytes_ = sizeof(PackedHead);
  std::uint64_t decoded_bytes_ = 0;
  std::int64_t voxels_ = 0;
  std::vector<ChunkRecord> chunks_;
  std::vector<StreamRecord> streams_;
};

}  // namespace brickcache
