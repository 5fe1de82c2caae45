// Voxels in the caller's own memory, put together from tiles, blocks and resident bricks.
#include "client/brickcache.h"
#include "client/reading/borrower.h"
#include "client/reading/output.h"
#include "client/reading/sender.h"
#include "client/volume_state.h"
#include "proto/sweep.h"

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
    send_pass(*state_->link, {state_->handle.get(), patches.level}, level, pass,
              std::bind_front(&Volume::look_up, this), static_cast<std::byte*>(out), stream);
  });
}

Batch Volume::look_up(std::span<const BrickRequest> bricks) const {
  return submit(bricks, Target::lease, Batch::Terms::resident_only, {.timeout = patience_for(0)});
}

}  // namespace brickcache
