#include "proto/voxel_copy.h"

#include <cstring>

namespace brickcache {
namespace {

/// Calls `visit(first voxel, bytes)` for each row of `region` until one returns false.
template <class F>
bool every_row(const VoxelBox& region, std::size_t width, F visit) {
  if (region.empty()) return true;
  const std::size_t row_bytes = static_cast<std::size_t>(region.shape().x) * width;
  for (std::int64_t z = region.lo.z; z < region.hi.z; ++z) {
    for (std::int64_t y = region.lo.y; y < region.hi.y; ++y) {
      if (!visit(VoxelCoord{z, y, region.lo.x}, row_bytes)) return false;
    }
  }
  return true;
}

}  // namespace

void copy_voxels(const ConstVoxelView& from, const VoxelView& to, const VoxelBox& region) {
  every_row(region, from.width, [&](VoxelCoord row, std::size_t bytes) {
    std::memcpy(to.at(row), from.at(row), bytes);
    return true;
  });
}

void zero_voxels(const VoxelView& view, const VoxelBox& region) {
  every_row(region, view.width, [&](VoxelCoord row, std::size_t bytes) {
    std::memset(view.at(row), 0, bytes);
    return true;
  });
}

bool all_zero(const ConstVoxelView& view, const VoxelBox& region) {
  return every_row(region, view.width, [&](VoxelCoord row, std::size_t bytes) {
    const std::byte* first = view.at(row);
    return *first == std::byte{0} && std::memcmp(first, first + 1, bytes - 1) == 0;
  });
}

}  // namespace brickcache
