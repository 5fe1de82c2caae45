#include <algorithm>
#include <vector>

#include "tools/bench/baseline.h"
#include "util/voxels/copy.h"

namespace brickcache {
namespace {

class HostBaseline final : public Baseline {
 public:
  explicit HostBaseline(const BaselineLayout& layout)
      : layout_(layout), source_(layout.source_bytes()), slots_(layout.slot_bytes()) {}

  void copy_all() override { std::ranges::copy(source_, slots_.begin()); }

  void copy_brick(std::size_t block_offset, BrickCoord brick, std::size_t slot_offset) override {
    const VoxelBox extent = layout_.brick.extent(brick);
    copy_voxels({&source_[block_offset], layout_.block(), BaselineLayout::kWidth},
                {&slots_[slot_offset], extent, BaselineLayout::kWidth}, extent);
  }

  void wait() override {}
  std::span<std::byte> source() override { return source_; }
  std::string driver() const override { return "none"; }

 private:
  BaselineLayout layout_;
  std::vector<std::byte> source_;
  std::vector<std::byte> slots_;
};

}  // namespace

std::unique_ptr<Baseline> make_host_baseline(const BaselineLayout& layout) {
  return std::make_unique<HostBaseline>(layout);
}

}  // namespace brickcache
