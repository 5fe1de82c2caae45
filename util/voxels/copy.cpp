#include "util/voxels/copy.h"

#include <cstring>

namespace brickcache {
namespace {

/// Rows are short and far apart, which the processor's own prefetcher does not follow.
constexpr std::size_t kRowsAhead = 8;
constexpr std::size_t kLineBytes = 64;

/// Rows up to this long are copied in line, and not by a call for each.
constexpr std::size_t kShortRowBytes = 512;

void prefetch_to_write(const std::byte* line) {
#ifdef __x86_64__
  // For the baseline of x86-64 the builtin asks only to read.
  asm("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

template <std::size_t kUnit>
void copy_in_units(std::byte* to, const std::byte* from, std::size_t bytes) {
  for (std::size_t at = 0; at + kUnit < bytes; at += kUnit) std::memcpy(to + at, from + at, kUnit);
  std::memcpy(to + bytes - kUnit, from + bytes - kUnit, kUnit);
}

template <std::size_t kUnit>
void copy_short_rows(const ConstVoxelView& from, const VoxelView& to, const VoxelBox& region,
                     std::size_t row_bytes) {
  const std::size_t from_step = from.row_bytes();
  const std::size_t to_step = to.row_bytes();
  const auto rows = static_cast<std::size_t>(region.shape().y);
  for (VoxelCoord first = region.lo; first.z < region.hi.z; ++first.z) {
    const std::byte* in = from.at(first);
    std::byte* out = to.at(first);
    // Also past the region: a tile is pasted a few planes at a time.
    const std::byte* next_plane = first.z + 1 < to.box.hi.z ? to.at(first + VoxelCoord{1, 0, 0}) : out;
    for (std::size_t row = 0; row < rows; ++row) {
      const std::size_t later = row + std::min(kRowsAhead, rows);
      const std::byte* ahead = later < rows ? out + later * to_step : next_plane + (later - rows) * to_step;
      for (std::size_t at = 0; at < row_bytes; at += kLineBytes) prefetch_to_write(ahead + at);
      prefetch_to_write(ahead + row_bytes - 1);
      copy_in_units<kUnit>(out + row * to_step, in + row * from_step, row_bytes);
    }
  }
}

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
  if (region.empty()) return;
  const std::size_t row_bytes = static_cast<std::size_t>(region.shape().x) * from.width;
  if (row_bytes < 2) return copy_short_rows<1>(from, to, region, row_bytes);
  if (row_bytes < 32) return copy_short_rows<2>(from, to, region, row_bytes);
  if (row_bytes <= kShortRowBytes) return copy_short_rows<32>(from, to, region, row_bytes);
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
