#include "cache/reader/preview.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "proto/byte_size.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

constexpr std::int64_t kPreviewEdge = 64;
constexpr std::uint64_t kMaxPreviewBytes = 64 * kMiB;
constexpr std::uint64_t kMaxPreviewReads = 4096;
constexpr std::int64_t kLongestRow = 65536;

/// Along one axis: for each sampled chunk, the cells that it serves and the voxel that each takes.
using Picks = std::map<std::int64_t, std::vector<std::pair<std::int64_t, std::int64_t>>>;

Picks pick_along(std::int64_t length, std::int64_t cells, std::int64_t chunk, std::int64_t samples) {
  const std::int64_t chunks = ceil_div(length, chunk);
  Picks picks;
  for (std::int64_t cell = 0; cell < cells; ++cell) {
    const std::int64_t centre = (2 * cell + 1) * length / (2 * cells);
    const std::int64_t sample = centre / chunk * samples / chunks;
    const std::int64_t index = (2 * sample + 1) * chunks / (2 * samples);
    picks[index].emplace_back(cell,
                              std::clamp(centre, index * chunk, std::min((index + 1) * chunk, length) - 1));
  }
  return picks;
}

}  // namespace

VoxelCoord preview_shape(VoxelCoord volume) {
  return VoxelCoord::per_axis([&](int i) { return std::min(volume[i], kPreviewEdge); });
}

Preview sample_preview(Source& source, std::uint64_t max_chunk_bytes) {
  const VolumeInfo& info = source.info;
  // The coarsest stored level that has a voxel for each cell.
  std::size_t index = source.levels.size() - 1;
  while (preview_shape(info.levels[index].shape) != preview_shape(info.levels[0].shape)) --index;
  const LevelInfo& level = info.levels[index];
  const std::size_t width = width_of(info.type);
  // An unchunked array is sampled row by row.
  const Grid<VoxelUnit> chunks{
      level.decoded_at_once().value_or(VoxelCoord{1, 1, std::min(level.shape.x, kLongestRow)})};
  const std::uint64_t read_bytes =
      level.chunk ? level.chunk_bytes : static_cast<std::uint64_t>(chunks.step.x) * width;
  const auto reads = static_cast<std::int64_t>(
      std::clamp<std::uint64_t>(kMaxPreviewBytes / read_bytes, 1, kMaxPreviewReads));

  Preview preview{preview_shape(level.shape), {}};
  const VoxelBox cells{{}, preview.shape};
  preview.values.resize(static_cast<std::size_t>(cells.count()), NAN);
  if (level.chunk_bytes > max_chunk_bytes) return preview;
  VoxelCoord samples = (chunks.cells_touching(level.box()) & cells).hi;
  while (samples.product() > reads)
    --*std::max({&samples.z, &samples.y, &samples.x}, [](auto* a, auto* b) { return *a < *b; });
  const auto picks = [&](int i) {
    return pick_along(level.shape[i], preview.shape[i], chunks.step[i], samples[i]);
  };
  const Picks along_z = picks(0);
  const Picks along_y = picks(1);
  const Picks along_x = picks(2);

  std::vector<std::byte> voxels;
  const auto read_chunk = [&](const auto& z, const auto& y, const auto& x) {
    const VoxelBox box = chunks.cell({z.first, y.first, x.first}) & level.box();
    voxels.resize(static_cast<std::size_t>(box.count()) * width);
    const VoxelView tile{voxels.data(), box, width};
    const bool damaged = !source.levels[index]->read(tile).empty();
    for (const auto& [cell_z, voxel_z] : z.second) {
      for (const auto& [cell_y, voxel_y] : y.second) {
        for (const auto& [cell_x, voxel_x] : x.second) {
          const std::byte* bytes = tile.at({voxel_z, voxel_y, voxel_x});
          preview.values[cells.index_of({cell_z, cell_y, cell_x})] =
              with_voxel_type(info.type, [&](auto voxel) {
                std::memcpy(&voxel, bytes, sizeof voxel);
                return damaged || info.missing_values().contains(static_cast<double>(voxel))
                           ? NAN
                           : static_cast<float>(voxel);
              });
        }
      }
    }
  };
  for (const auto& z : along_z) {
    for (const auto& y : along_y) {
      std::vector<VoxelBox> row;
      row.reserve(along_x.size());
      for (const auto& x : along_x) row.push_back(chunks.cell({z.first, y.first, x.first}) & level.box());
      if (row.size() * read_bytes <= 8 * kMiB) source.levels[index]->prepare(row);
      for (const auto& x : along_x) read_chunk(z, y, x);
    }
  }
  return preview;
}

}  // namespace brickcache
