#include "cache/codec/packed_block.h"

#include <lz4.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "cache/codec/shuffle.h"

namespace brickcache {
namespace {

constexpr std::size_t kSampleFrames = 32;

Bytes frame_of(Bytes block, std::size_t index) {
  const Bytes rest = block.subspan(index * kPackedFrameBytes);
  return rest.first(std::min<std::size_t>(rest.size(), kPackedFrameBytes));
}

}  // namespace

PackedSizes pack_in_place(Bytes block, std::size_t width) {
  std::vector<std::byte> shuffled(kPackedFrameBytes);
  std::vector<std::byte> compressed(kPackedFrameBytes);
  // Only shuffled, if it does not shrink.
  const auto pack = [&](ConstBytes frame) {
    shuffle(frame, shuffled, width);
    const auto size = static_cast<int>(frame.size());
    const int packed = LZ4_compress_default(reinterpret_cast<const char*>(shuffled.data()),
                                            reinterpret_cast<char*>(compressed.data()), size, size - 1);
    return packed > 0 ? ConstBytes(compressed).first(static_cast<std::size_t>(packed))
                      : ConstBytes(shuffled).first(frame.size());
  };

  const std::size_t frames = (block.size() + kPackedFrameBytes - 1) / kPackedFrameBytes;
  std::size_t before = 0;
  std::size_t after = 0;
  for (std::size_t i = 0; i < kSampleFrames; ++i) {
    const Bytes frame = frame_of(block, (2 * i + 1) * frames / (2 * kSampleFrames));
    before += frame.size();
    after += pack(frame).size();
  }
  if (5 * after > 4 * before) return {};

  // No frame grows, so the writing never overtakes the reading.
  PackedSizes sizes(frames);
  std::byte* end = block.data();
  for (std::size_t i = 0; i < frames; ++i) {
    const ConstBytes packed = pack(frame_of(block, i));
    std::memmove(end, packed.data(), packed.size());
    end += packed.size();
    sizes[i] = static_cast<std::uint32_t>(packed.size());
  }
  return sizes;
}

void unpack_frames(const std::byte* packed, const PackedSizes& sizes, std::size_t first, std::size_t end,
                   Bytes block, std::size_t width) {
  std::vector<std::byte> shuffled(kPackedFrameBytes);
  packed +=
      std::accumulate(sizes.begin(), sizes.begin() + static_cast<std::ptrdiff_t>(first), std::size_t{0});
  for (std::size_t i = first; i < end; packed += sizes[i++]) {
    const Bytes frame = frame_of(block, i);
    if (sizes[i] == frame.size()) {
      unshuffle({packed, frame.size()}, frame, width);
      continue;
    }
    const int size =
        LZ4_decompress_safe(reinterpret_cast<const char*>(packed), reinterpret_cast<char*>(shuffled.data()),
                            static_cast<int>(sizes[i]), static_cast<int>(frame.size()));
    invariant(size == std::ssize(frame), "a block that the daemon packed unpacks");
    unshuffle(ConstBytes(shuffled).first(frame.size()), frame, width);
  }
}

}  // namespace brickcache
