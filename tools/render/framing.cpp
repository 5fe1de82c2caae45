#include "tools/render/framing.h"

#include <algorithm>
#include <cstring>

#include "tools/common/deriving.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxFramingBricks = 256;

void enclose(VoxelBox& bounds, const VoxelBox& box) {
  if (box.empty()) return;
  if (bounds.empty()) bounds = box;
  for (int axis = 0; axis < kAxes; ++axis) {
    bounds.lo[axis] = std::min(bounds.lo[axis], box.lo[axis]);
    bounds.hi[axis] = std::max(bounds.hi[axis], box.hi[axis]);
  }
}

/// The voxels of a brick of level 0 that stand out.
VoxelBox bounds_in(const OpenLevel& open, const BrickRequest& brick, float backdrop) {
  const Lease lease = open.volume.acquire(brick);
  return with_voxel_type(open.volume.info().type, [&]<class Voxel>(Voxel /*voxel*/) {
    std::vector<Voxel> voxels(open.brick().voxels());
    lease.copy_to_host(std::as_writable_bytes(std::span(voxels)));
    VoxelBox bounds;
    (lease.extent() & open.volume.info().levels[0].box()).for_each([&](VoxelCoord at) {
      const auto value = static_cast<float>(voxels[lease.extent().index_of(at)]);
      if (value != backdrop && !std::isnan(value)) enclose(bounds, {at, at + VoxelCoord::all(1)});
    });
    return bounds;
  });
}

Framing search(const OpenLevel& open, float backdrop) {
  const std::vector<LevelInfo>& levels = open.volume.info().levels;
  const auto grid_of = [&](int level) {
    return Grid<BrickUnit>{VoxelCoord::per_axis(
        [&](int i) { return std::llround(levels[level].scale[i]) * open.brick().size; })};
  };
  ValueRange all;
  VoxelBox subject = levels[0].box();
  for (auto bricks = coarsest_bricks(open.volume, kDefaultPriority);
       !bricks.empty() && bricks.size() <= kMaxFramingBricks;) {
    const std::vector<ValueRange> ranges = ranges_of(open.volume, bricks);
    std::vector<BrickRequest> finer;
    VoxelBox found;
    for (std::size_t i = 0; i < bricks.size(); ++i) {
      all.widen(ranges[i]);
      if (ranges[i].empty() || ranges[i] == ValueRange{backdrop, backdrop}) continue;
      const int level = bricks[i].level;
      const VoxelBox box =
          level == 0 ? bounds_in(open, bricks[i], backdrop) : grid_of(level).cell(bricks[i].at) & subject;
      enclose(found, box);
      if (level == 0) continue;
      std::ranges::copy(
          requests_for(grid_of(level - 1).cells_touching(box), static_cast<std::uint16_t>(level - 1)),
          std::back_inserter(finer));
    }
    if (!found.empty()) subject = found;
    bricks = std::move(finer);
  }
  // With a margin, which shows the faces of what was found.
  return {contrast_of(times_sign(all, sign_of_values(open.volume.info()))),
          subject.grown(2) & levels[0].box()};
}

}  // namespace

Framing choose_framing(const OpenLevel& open) {
  Preview preview = open.volume.preview();
  const float backdrop = preview.values.front();
  for (float& value : preview.values) value *= sign_of_values(open.volume.info());
  if (const auto contrast = contrast_of(preview, open.volume.info()))
    return {*contrast, open.volume.info().levels[0].box()};
  return search(open, backdrop);
}

}  // namespace brickcache
