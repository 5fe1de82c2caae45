#include "client/reading/sender.h"

#include <thread>

#include "client/interrupt_check.h"
#include "client/reading/borrower.h"
#include "client/reading/promoter.h"

namespace brickcache {
namespace {

// Their slots go back while the rest are copied.
constexpr std::size_t kLeasesAtOnce = 512;

constexpr std::size_t kMaxAbsentPieces = 65536;
constexpr std::int64_t kMaxSlotWaste = 16;
constexpr std::int64_t kFewBricks = 64;
constexpr std::chrono::microseconds kPollPause{50};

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

void send_pass(DaemonLink& link, HostArena::Source source, const LevelInfo& level, const Pass& pass,
               const LookUp& look_up, std::byte* out, CudaStream stream) {
  const BrickFormat brick = link.daemon().brick;
  const PieceLayout& layout = pass.layout;
  const PoolView::Output output{out, layout, stream};
  const auto send = [&](std::span<const FoundPiece> pieces) {
    link.pool().send(link.team(), pieces, output);
  };
  if (pass.inside.empty()) return send(pass.constant);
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
    Borrower(link, source, level, layout, send, nullptr, gather_and_wait).read(boxes, pass.reach);
  };

  // The bricks of a flat image are nearly empty, and so many that asking for them takes longer than sending
  // it.
  const VoxelBox first_core = brick.core(BrickCoord{});
  if (kMaxSlotWaste * (first_core & level.box()).count() < first_core.count() &&
      brick.covering(level.box()).count() > kFewBricks)
    return borrow(pass.inside);
  std::vector<Piece> absent;
  std::vector<Promoter::Sent> sent;
  const auto send_absent = [&] {
    if (absent.empty()) return;
    borrow(std::exchange(absent, {}));
    link.promoter().note(source, std::exchange(sent, {}));
  };
  cut_into_rounds(pass.inside, layout, VoxelCoord::all(brick.size), level.shape, [&](const Round& round) {
    std::vector<BrickRequest> bricks;
    bricks.reserve(round.cells.size());
    for (const Round::Cell& cell : round.cells) bricks.push_back({brick.covering(cell.box).lo, source.level});
    const std::vector<bool> resident = look_up ? gather_resident(look_up(bricks), round, link.pool(), output)
                                               : std::vector<bool>(bricks.size());
    for (const Round::Link& each : round.pieces) {
      if (resident[each.cell]) continue;
      append_joined(absent, each.piece, layout);
      sent.push_back({bricks[each.cell].at, each.piece.count.product()});
    }
    if (sent.size() >= kMaxAbsentPieces) send_absent();
  });
  send_absent();
}

}  // namespace brickcache
