// Voxels in the caller's own memory, put together from tiles, blocks and resident bricks.
#include <fmt/format.h>

#include <thread>

#include "client/brickcache.h"
#include "client/interrupt_check.h"
#include "client/reading/borrower.h"
#include "client/reading/promoter.h"
#include "client/volume_state.h"
#include "proto/byte_size.h"
#include "proto/sweep.h"

namespace brickcache {
namespace {

constexpr std::int64_t kFarthestVoxel = std::int64_t{1} << 40;
constexpr double kMaxOutputBytes = 0x1p48;

// Their slots go back while the rest are copied.
constexpr std::size_t kLeasesAtOnce = 512;

constexpr std::size_t kMaxAbsentPieces = 65536;
constexpr std::int64_t kMaxSlotWaste = 16;
constexpr std::int64_t kFewBricks = 64;
constexpr std::chrono::microseconds kPollPause{50};

void require_size(std::size_t of_patches, std::size_t of_buffer) {
  if (of_patches == of_buffer) return;
  throw Error(ErrorCode::bad_request,
              fmt::format("the patches have {} bytes, but the buffer {}", of_patches, of_buffer));
}

/// Of the voxels that are worth reading together. Planes and rows that a step passes over are not.
VoxelCoord reach_of(const Patches& patches, const PieceLayout& layout) {
  return {layout.step.z > 1 ? 1 : patches.shape.z, layout.step.y > 8 ? 1 : patches.shape.y * layout.step.y,
          patches.shape.x * layout.step.x};
}

/// Returns which of the round's bricks were resident, or zero.
std::vector<bool> gather_resident(Batch batch, const Round& round, const PoolView& pool,
                                  const PoolView::Output& output) {
  std::vector<bool> resident(round.cells.size());
  std::vector<FoundPiece> pieces;
  std::vector<Lease> leases;
  const auto gather_and_release = [&] {
    InterruptCheck::run_if_due();
    pool.gather(pieces, output);
    release_all(leases, output.stream);
    pieces.clear();
    leases.clear();
  };
  while (!batch.done()) {
    for (BrickResult& result : batch.wait()) {
      if (result.error) throw Error(*result.error);
      if (result.skipped) continue;
      resident[result.index] = true;
      const FoundPiece slot{{}, static_cast<const std::byte*>(result.lease.data()), result.lease.extent()};
      round.for_pieces_of(result.index, [&](const Piece& piece) { pieces.emplace_back(slot).piece = piece; });
      leases.push_back(std::move(result.lease));
      if (leases.size() == kLeasesAtOnce) gather_and_release();
    }
    if (!leases.empty()) gather_and_release();
  }
  return resident;
}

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
  require_size(bytes_of(patches), out.size());
  DaemonLink& link = *state_->link;
  const LevelInfo& level = info().levels[patches.level];
  const PieceLayout layout = layout_of(patches, width_of(info().type));
  const auto sink = [&](std::span<const FoundPiece> pieces) {
    copy_to_host(link.team(), pieces, layout, out.data());
  };
  std::vector<Piece> inside;
  std::vector<FoundPiece> beyond;
  clip_patches(patches, layout, level.shape, inside, beyond);
  Borrower(link, {state_->handle.get(), patches.level}, level, layout, sink, [&] {
    prepare_output(link.team(), out);
  }).read(inside, reach_of(patches, layout));
  sink(beyond);
}

void Volume::read_to_device(const Patches& patches, void* out, std::size_t bytes, CudaStream stream) const {
  require_size(bytes_of(patches), bytes);
  if (reinterpret_cast<std::uintptr_t>(out) % width_of(info().type) != 0)
    throw Error(ErrorCode::bad_request, "the buffer is not aligned for the volume's type");
  DaemonLink& link = *state_->link;
  const BrickFormat brick = link.daemon().brick;
  const LevelInfo& level = info().levels[patches.level];
  const PieceLayout layout = layout_of(patches, width_of(info().type));
  const HostArena::Source source{state_->handle.get(), patches.level};
  const PoolView::Output output{static_cast<std::byte*>(out), layout, stream};
  const auto send = [&](std::span<const FoundPiece> pieces) {
    link.pool().send(link.team(), pieces, output);
  };
  // The seals of those tiles tell something only once the kernel has run.
  const auto gather_and_wait = [&](std::span<const FoundPiece> pieces) {
    link.pool().gather(pieces, output);
    for (const auto fence = link.pool().fence(stream); fence && !fence->passed();
         std::this_thread::sleep_for(kPollPause)) {
      fence->require_reachable();
      InterruptCheck::run_if_due();
    }
  };
  const auto borrow = [&](const std::vector<Piece>& boxes) {
    Borrower(link, source, level, layout, send, nullptr, gather_and_wait)
        .read(boxes, reach_of(patches, layout));
  };
  std::vector<Piece> inside;
  std::vector<FoundPiece> beyond;
  clip_patches(patches, layout, level.shape, inside, beyond);

  // The bricks of a flat image are nearly empty, and so many that asking for them takes longer than sending
  // it.
  const VoxelBox first_core = brick.core(BrickCoord{});
  if (kMaxSlotWaste * (first_core & level.box()).count() < first_core.count() &&
      bricks(patches.level).count() > kFewBricks)
    borrow(std::exchange(inside, {}));
  std::vector<Piece> absent;
  std::vector<Promoter::Sent> sent;
  const auto send_absent = [&] {
    if (absent.empty()) return;
    borrow(std::exchange(absent, {}));
    link.promoter().note(source, std::exchange(sent, {}));
  };
  cut_into_rounds(inside, layout, VoxelCoord::all(brick.size), level.shape, [&](const Round& round) {
    std::vector<BrickRequest> bricks;
    bricks.reserve(round.cells.size());
    for (const Round::Cell& cell : round.cells)
      bricks.push_back({brick.covering(cell.box).lo, patches.level});
    const std::vector<bool> resident = gather_resident(
        submit(bricks, Target::lease, Batch::Terms::resident_only, {.timeout = patience_for(0)}), round,
        link.pool(), output);
    for (const Round::Link& each : round.pieces) {
      if (resident[each.cell]) continue;
      append_joined(absent, each.piece, layout);
      sent.push_back({bricks[each.cell].at, each.piece.count.product()});
    }
    if (sent.size() >= kMaxAbsentPieces) send_absent();
  });
  send_absent();
  if (!beyond.empty()) send(beyond);
}

}  // namespace brickcache
