// `read` and `brick`: voxels to a .npy or TIFF file.
#include <fmt/format.h>

#include <future>

#include "client/interrupt_check.h"
#include "proto/tiling.h"
#include "tools/cli/commands.h"
#include "tools/common/array_file.h"
#include "tools/common/interrupt.h"
#include "tools/common/progress.h"

namespace brickcache {
namespace {

// Two such parts of the output are in memory: one is written while the next is read.
constexpr std::int64_t kBufferBytes = 64 << 20;

/// As many whole units as a buffer holds of `extent`, and at least one. They are long in x first.
VoxelCoord fill_buffer(VoxelCoord unit, VoxelCoord extent, std::size_t width) {
  std::int64_t units = kBufferBytes / static_cast<std::int64_t>(width) / unit.product();
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    const std::int64_t along = std::max<std::int64_t>(std::min(units, ceil_div(extent[axis], unit[axis])), 1);
    unit[axis] *= along;
    units /= along;
  }
  return unit;
}

/// Parts that fit a buffer, in an order that finishes each chunk before it begins another.
void for_each_part(const OpenLevel& level, const VoxelBox& region,
                   const std::function<void(const VoxelBox&)>& visit) {
  const LevelInfo& info = level.info();
  const VoxelCoord one = VoxelCoord::all(1);
  const VoxelCoord unit = info.derived ? VoxelCoord::all(info.block_edge_bricks * level.brick().size)
                                       : tile_for(info, level.width()).value_or(one);
  const Grid<TileUnit> units{unit};
  const TileBox touched = units.cells_touching(region);
  const VoxelCoord origin = units.cell(touched.lo).lo;
  const Grid<TileUnit> stages{fill_buffer(unit, region.hi - origin, level.width()), origin};
  stages.cells_touching(region).for_each([&](TileCoord at) {
    const VoxelBox stage = stages.cell(at) & region;
    const Grid<TileUnit> parts{fill_buffer(one, stage.shape(), level.width()), stage.lo};
    parts.cells_touching(stage).for_each([&](TileCoord part) { visit(parts.cell(part) & stage); });
  });
}

}  // namespace

void run_read(const VolumeCall& call, const Region& region, const std::string& output) {
  const OpenLevel level(call);
  const VoxelBox box = region.within(level.info().shape);
  level.refuse_to_replace_source(output);
  if (std::error_code absent;
      is_tiff_name(output) &&
      std::filesystem::equivalent(level.volume.info().spec.path,
                                  std::filesystem::absolute(output).parent_path(), absent))
    throw Error(ErrorCode::bad_request,
                "the output " + output + " would pass for a slice of the folder that it is read from");
  ArrayFile file(output, box, level.volume.info(), level.info());
  Progress progress(static_cast<std::uint64_t>(box.count()) * level.width());
  const InterruptCheck check([&] {
    if (interrupted()) throw std::runtime_error("cancelled");
    progress.draw();
  });
  std::vector<std::byte> reading;
  std::vector<std::byte> writing;
  std::future<void> written;
  for_each_part(level, box, [&](const VoxelBox& part) {
    throw_if_interrupted();
    const Patches patch{.corners = {&part.lo, 1}, .shape = part.shape(), .level = level.index};
    const std::size_t bytes = level.volume.bytes_of(patch);
    reading.resize(std::max(reading.size(), bytes));
    level.volume.read(patch, std::span(reading).first(bytes));
    if (written.valid()) written.get();
    std::swap(reading, writing);
    written =
        std::async(std::launch::async, [&, part] { file.write({writing.data(), part, level.width()}); });
    progress.add(bytes, false);
  });
  if (written.valid()) written.get();
  file.commit();
  progress.clear();
  if (const VolumeInfo& info = level.volume.info();
      is_tiff_name(output) && (info.value_scale != 1 || info.value_offset != 0))
    fmt::print(stderr, "It has the stored values, which stand for stored * {:g} {:+g}.\n", info.value_scale,
               info.value_offset);
}

void run_brick(const VolumeCall& call, BrickCoord at, const std::string& output) {
  const OpenLevel level(call);
  level.refuse_to_replace_source(output);
  const Lease lease = level.volume.acquire({at, level.index}, {.timeout = level.patience(1)});
  if (!level.bricks.contains(at)) {
    fmt::print(stderr, "Brick {} lies outside the volume, which is {} bricks.\n", to_string(at),
               shape_text(level.bricks.hi));
  }
  std::vector<std::byte> voxels(lease.bytes());
  lease.copy_to_host(voxels);
  ArrayFile file(output, lease.extent(), level.volume.info(), level.info());
  file.write({voxels.data(), lease.extent(), level.width()});
  file.commit();
}

}  // namespace brickcache
