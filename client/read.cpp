// Voxels in the caller's own memory, put together from bricks as they are granted.
#include <fmt/format.h>

#include "client/brickcache.h"
#include "client/interrupt_check.h"
#include "client/link/daemon_link.h"
#include "client/patch_plan.h"
#include "client/volume_state.h"
#include "proto/byte_size.h"
#include "proto/sweep.h"

namespace brickcache {
namespace {

constexpr std::int64_t kFarthestVoxel = std::int64_t{1} << 40;
constexpr double kMaxOutputBytes = 0x1p48;

// Their slots go back while the rest are copied.
constexpr std::size_t kLeasesAtOnce = 512;

}  // namespace

std::size_t Volume::bytes_of(const Patches& patches) const {
  bricks(patches.level);
  const auto near = [](std::int64_t voxel) { return -kFarthestVoxel <= voxel && voxel <= kFarthestVoxel; };
  auto bytes = static_cast<double>(width_of(info().type) * std::max<std::size_t>(patches.corners.size(), 1));
  for (int axis = 0; axis < kAxes; ++axis) {
    const std::int64_t length = patches.shape[axis];
    const std::int64_t step = patches.step[axis];
    if (length < 0 || step == 0)
      throw Error(ErrorCode::bad_request, "a patch's shape cannot be negative, nor its step zero");
    if (!near(step) || length > kFarthestVoxel / std::abs(step) + 1 ||
        !std::ranges::all_of(patches.corners, [&](VoxelCoord corner) { return near(corner[axis]); }))
      throw Error(ErrorCode::over_limit, "a patch's corner and extent must each be within 2^40 voxels");
    bytes *= static_cast<double>(std::max<std::int64_t>(length, 1));
  }
  if (bytes > kMaxOutputBytes)
    throw Error(ErrorCode::over_limit, "the patches are past the limit of 256 TiB");
  return patches.corners.size() * static_cast<std::size_t>(patches.shape.product()) * width_of(info().type);
}

void Volume::read(const Patches& patches, std::span<std::byte> out) const {
  read_patches(patches, out, state_->link->daemon().device.backend == BackendKind::cuda, nullptr);
}

void Volume::read_to_device(const Patches& patches, void* out, std::size_t bytes, CudaStream stream) const {
  if (reinterpret_cast<std::uintptr_t>(out) % width_of(info().type) != 0)
    throw Error(ErrorCode::bad_request, "the buffer is not aligned for the volume's type");
  read_patches(patches, {static_cast<std::byte*>(out), bytes}, false, stream);
}

void Volume::read_patches(const Patches& patches, std::span<std::byte> out, bool through_window,
                          CudaStream stream) const {
  if (const std::size_t bytes = bytes_of(patches); bytes != out.size()) {
    throw Error(ErrorCode::bad_request,
                fmt::format("the patches have {} bytes, but the buffer {}", bytes, out.size()));
  }
  DaemonLink& link = *state_->link;
  const BrickFormat brick = link.daemon().brick;
  const LevelInfo& level = info().levels[patches.level];
  const PieceLayout layout = layout_of(patches, brick, width_of(info().type));
  const auto copy = [&](std::span<const PatchPiece> pieces) {
    InterruptCheck::run_if_due();
    through_window ? link.window().gather(pieces, layout, out.data())
                   : link.pool().gather(pieces, layout, out.data(), stream);
  };

  plan_patches(patches, level, brick, [&](const PatchRound& round) {
    const BatchOptions options{round.bulk,
                               patience_for(level, round.bricks.size() * brick.voxels() * layout.width)};
    std::optional<Batch> ahead;
    if (round.bricks.size() > level.quota_bricks && chunks_span_blocks(level, brick))
      ahead = preload(round.bricks, Target::host, options);
    Batch batch = acquire_async(round.bricks, options);
    copy(round.padding);
    std::vector<PatchPiece> pieces;
    std::vector<Lease> leases;
    const auto copy_and_release = [&] {
      copy(pieces);
      release_all(leases, stream);
      pieces.clear();
      leases.clear();
    };
    while (!batch.done()) {
      for (BrickResult& result : batch.wait()) {
        if (result.error) throw Error(*result.error);
        for (auto at = round.first_pieces[result.index]; at != PatchRound::kNone;
             at = round.pieces[at].next) {
          pieces.push_back(round.pieces[at].piece);
          pieces.back().slot_offset = result.lease.zero() ? kZeroSlotOffset : result.lease.offset_;
        }
        result.lease.pointer_taken_ = !through_window;
        leases.push_back(std::move(result.lease));
        if (leases.size() == kLeasesAtOnce) copy_and_release();
      }
      copy_and_release();
    }
  });
}

}  // namespace brickcache
