#include "cache/source/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include "util/vectorised.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxStoredLevels = 24;

/// Exact, NaN payloads included.
std::uint32_t float_bits_of_half(std::uint16_t half) {
  const std::uint32_t sign = (half & 0x8000U) << 16;
  const std::uint32_t rest = half & 0x7fffU;
  // Masks, not branches, so that a loop over it is vectorised.
  const std::uint32_t normal = (rest << 13) + (112U << 23) + (rest >= 0x7c00 ? 112U << 23 : 0);
  const auto tiny =
      std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<std::int32_t>(rest)) * 0x1p-24F);
  const std::uint32_t is_tiny = rest < 0x0400 ? ~0U : 0;
  return sign | (tiny & is_tiny) | (normal & ~is_tiny);
}

/// In place, from the end.
BRICKCACHE_VECTORISED void widen_halves(std::byte* voxels, std::size_t count) {
  std::array<std::uint16_t, 1024> halves{};
  while (count > 0) {
    const std::size_t some = std::min(count, halves.size());
    count -= some;
    std::memcpy(halves.data(), voxels + 2 * count, 2 * some);
    for (std::size_t i = 0; i < some; ++i) {
      const std::uint32_t bits = float_bits_of_half(halves[i]);
      std::memcpy(voxels + 4 * (count + i), &bits, 4);
    }
  }
}

class WidenedHalves final : public Array {
 public:
  explicit WidenedHalves(std::unique_ptr<Array> halves) : halves_(std::move(halves)) {
    stored = {VoxelType::float32};
    level = halves_->level;
    level.chunk_bytes = std::max(level.chunk_bytes, 2 * level.chunk_bytes);
    codec = halves_->codec;
  }

  std::vector<Damage> read(const VoxelView& tile) override {
    std::vector<Damage> damage = halves_->read({tile.data, tile.box, 2});
    widen_halves(tile.data, static_cast<std::size_t>(tile.box.count()));
    return damage;
  }

  void prepare(std::span<const VoxelBox> tiles) override { halves_->prepare(tiles); }
  bool may_be_sparse() const override { return halves_->may_be_sparse(); }
  std::optional<std::vector<VoxelBox>> written() override { return halves_->written(); }

 private:
  std::unique_ptr<Array> halves_;
};

}  // namespace

void Source::add_level(std::unique_ptr<Array> array) {
  if (array->stored.half) array = std::make_unique<WidenedHalves>(std::move(array));
  const LevelInfo& level = array->level;
  if (level.box().empty())
    throw Error(ErrorCode::unsupported, "the array is empty: it is " + shape_text(level.shape));
  if (levels.empty()) {
    info.type = array->stored.type;
    info.codec = array->codec;
  } else if (array->stored.type != info.type) {
    throw Error(ErrorCode::unsupported,
                fmt::format("its level {} has another voxel type than level 0", levels.size()));
  }
  for (std::size_t i = 0; i < kAxes; ++i) {
    if (level.scale[i] > 0.5 && level.scale[i] < 1e9 && std::abs(level.offset[i]) < 1e9) continue;
    throw Error(ErrorCode::unreadable, fmt::format("its level {} has a scale of {:g} and an offset of {:g} "
                                                   "against level 0, which must be the finest",
                                                   levels.size(), level.scale[i], level.offset[i]));
  }
  if (levels.size() == kMaxStoredLevels) return;
  info.levels.push_back(level);
  levels.push_back(std::move(array));
}

}  // namespace brickcache
