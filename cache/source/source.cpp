#include "cache/source/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace brickcache {
namespace {

constexpr std::size_t kMaxStoredLevels = 24;

/// Exact, NaN payloads included.
std::uint32_t float_bits_of_half(std::uint16_t half) {
  const std::uint32_t sign = (half & 0x8000U) << 16;
  const std::uint32_t rest = half & 0x7fffU;
  if (rest >= 0x7c00) return sign | 0x7f800000 | rest << 13;
  if (rest >= 0x0400) return sign | ((rest << 13) + (112U << 23));
  return sign | std::bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F);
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
    for (auto i = static_cast<std::size_t>(tile.box.count()); i-- > 0;) {
      std::uint16_t half = 0;
      std::memcpy(&half, tile.data + 2 * i, 2);
      const std::uint32_t bits = float_bits_of_half(half);
      std::memcpy(tile.data + 4 * i, &bits, 4);
    }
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
