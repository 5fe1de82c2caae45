// Voxels in the caller's own memory, put together from tiles, blocks and resident bricks.
#include "client/brickcache.h"
#include "client/reading/borrower.h"
#include "client/reading/output.h"
#include "client/reading/sender.h"
#include "client/volume_state.h"

namespace brickcache {

std::size_t Volume::bytes_of(const Patches& patches) const {
  bricks(patches.level);
  const auto near = [](std::int64_t voxel) { return -kFarthestVoxel <= voxel && voxel <= kFarthestVoxel; };
  for (int axis = 0; axis < kAxes; ++axis) {
    const std::int64_t length = patches.shape[axis];
    const std::int64_t step = patches.step[axis];
    if (length < 0 || step == 0)
      throw Error(ErrorCode::bad_request, "a patch's shape cannot be negative, nor its step zero");
    if (!near(step) || length > kFarthestVoxel / std::abs(step) + 1 ||
        !std::ranges::all_of(patches.corners, [&](VoxelCoord corner) { return near(corner[axis]); }))
      throw Error(ErrorCode::over_limit, "a patch's corner and extent must each be within 2^40 voxels");
  }
  return output_bytes(patches.corners.size(), patches.shape, width_of(info().type));
}

void Volume::read(const Patches& patches, std::span<std::byte> out) const {
  require_output(bytes_of(patches), out.data(), out.size(), 1);
  DaemonLink& link = *state_->link;
  const LevelInfo& level = info().levels[patches.level];
  std::function<void()> prepare = [&] { prepare_output(link.team(), out); };
  for_each_pass(patches, width_of(info().type), level.shape, [&](const Pass& pass) {
    const auto sink = [&](std::span<const FoundPiece> pieces) {
      copy_to_host(link.team(), pieces, pass.layout, out.data());
    };
    if (pass.inside.empty()) return sink(pass.constant);
    Borrower(link, {state_->handle.get(), patches.level}, level, pass.layout, sink,
             std::exchange(prepare, nullptr))
        .read(pass.inside, pass.reach);
  });
}

void Volume::read_to_device(const Patches& patches, void* out, std::size_t bytes, CudaStream stream) const {
  const std::size_t width = width_of(info().type);
  require_output(bytes_of(patches), out, bytes, width);
  const LevelInfo& level = info().levels[patches.level];
  for_each_pass(patches, width, level.shape, [&](const Pass& pass) {
    Sender(*state_->link, {pass.layout, pass.reach, static_cast<std::byte*>(out), stream})
        .send({{state_->handle.get(), patches.level}, &level}, pass);
  });
}

std::size_t bytes_of(const Crops& crops) {
  std::size_t bytes = 0;
  for (const Crops::Crop& crop : crops.each) {
    if (crop.volume == nullptr || crop.volume->info().type != crops.each.front().volume->info().type)
      throw Error(ErrorCode::bad_request, "each crop needs a volume, and those must be of one type");
    bytes = crop.volume->bytes_of({.corners = {&crop.corner, 1}, .shape = crops.shape, .level = crop.level});
  }
  return bytes == 0
             ? 0
             : output_bytes(crops.each.size(), crops.shape, width_of(crops.each.front().volume->info().type));
}

void read_to_device(const Crops& crops, void* out, std::size_t bytes, CudaStream stream) {
  const std::size_t needed_bytes = bytes_of(crops);
  const std::size_t width = needed_bytes == 0 ? 1 : width_of(crops.each.front().volume->info().type);
  require_output(needed_bytes, out, bytes, width);
  if (bytes == 0) return;
  DaemonLink& link = *crops.each.front().volume->state_->link;
  const PieceLayout layout{VoxelCoord::all(1), {crops.shape.y * crops.shape.x, crops.shape.x, 1}, width};
  Sender sender(link, {layout, crops.shape, static_cast<std::byte*>(out), stream});
  for (std::int64_t to = 0; const Crops::Crop& crop : crops.each) {
    const Volume::State& volume = *crop.volume->state_;
    if (volume.link.get() != &link) throw Error(ErrorCode::bad_request, "the volumes must be of one client");
    const LevelInfo& level = volume.info.levels[crop.level];
    const VoxelBox box{crop.corner, crop.corner + crops.shape};
    const VoxelBox inside = box & level.box();
    const std::size_t crop_bytes = bytes / crops.each.size();
    if (inside != box)
      link.pool().clear(static_cast<std::byte*>(out) + static_cast<std::size_t>(to) * width, crop_bytes,
                        stream);
    if (!inside.empty())
      sender.add({{volume.handle.get(), crop.level}, &level},
                 {inside.lo, inside.shape(), to + static_cast<std::int64_t>(box.index_of(inside.lo))});
    to += crops.shape.product();
  }
  sender.finish();
}

}  // namespace brickcache
