#include "client/reading/sender.h"

#include <thread>

#include "client/interrupt_check.h"
#include "client/reading/borrower.h"
#include "client/reading/cutter.h"
#include "client/reading/resident.h"

namespace brickcache {
namespace {

// Their slots go back while the rest are copied.
constexpr std::uint64_t kMaxRoundBricks = 2048;

constexpr std::size_t kMaxAbsentPieces = 65536;
constexpr std::int64_t kMaxSlotWaste = 16;
constexpr std::int64_t kFewBricks = 64;
constexpr std::chrono::microseconds kPollPause{50};

}  // namespace

Sender::Sender(DaemonLink& link, const Terms& terms)
    : link_(link),
      terms_(terms),
      output_{terms.out, terms.layout, terms.stream},
      brick_(link.daemon().brick),
      round_bricks_(static_cast<std::int64_t>(std::clamp<std::uint64_t>(
          link.daemon().quota_bytes / 2 / (brick_.voxels() * terms.layout.width), 1, kMaxRoundBricks))) {}

void Sender::send(const Source& source, const Pass& pass) {
  if (pass.inside.empty()) return link_.pool().send(link_.team(), pass.constant, output_);
  // The bricks of a flat image are nearly empty, and so many that asking for them takes longer than sending
  // it.
  const VoxelBox first_core = brick_.core(BrickCoord{});
  if (kMaxSlotWaste * (first_core & source.level->box()).count() < first_core.count() &&
      brick_.covering(source.level->box()).count() > kFewBricks)
    return borrow(source, pass.inside);
  for (const Piece& piece : pass.inside) add(source, piece);
  finish();
}

/// A piece is halved until it suits one entry of a request, with no brick in its box that it steps over.
void Sender::add(const Source& source, const Piece& piece) {
  const PieceLayout& layout = terms_.layout;
  const BrickBox bricks = brick_.covering(layout.reach_of(piece));
  const bool too_many = bricks.count() > std::min(round_bricks_, SlottedPiece::kMaxBricks);
  for (int axis = 0; axis < kAxes; ++axis) {
    const std::int64_t step = layout.step[axis];
    std::int64_t first = piece.count[axis] > SlottedPiece::kMaxLength ? piece.count[axis] / 2 : 0;
    if (bricks.shape()[axis] > 1 && (too_many || step > brick_.size))
      first = ceil_div((bricks.lo[axis] + bricks.hi[axis]) / 2 * brick_.size - piece.from[axis], step);
    if (first == 0) continue;
    add(source, layout.part_of(piece, axis, 0, first));
    return add(source, layout.part_of(piece, axis, first, piece.count[axis] - first));
  }
  if (bricks_ + bricks.count() > round_bricks_) take_from_slots();
  pieces_.push_back({piece, bricks});
  sources_.push_back(source);
  bricks_ += bricks.count();
}

void Sender::finish() {
  if (!pieces_.empty()) take_from_slots();
  send_absent();
}

void Sender::take_from_slots() {
  InterruptCheck::run_if_due();
  std::vector<std::uint64_t> offsets(static_cast<std::size_t>(std::exchange(bricks_, 0)), kNotInSlot);
  if (terms_.from_slots) {
    wire::LookUpT wanted;
    wanted.boxes.reserve(pieces_.size());
    for (std::size_t i = 0; i < pieces_.size(); ++i)
      wanted.boxes.push_back(Resident::box_of(sources_[i].name, pieces_[i].bricks));
    const Resident resident(link_, wanted, terms_.stream);
    std::ranges::copy(resident.offsets(), offsets.begin());
    link_.pool().gather_slots(pieces_, offsets, brick_, output_);
  }
  std::span<const std::uint64_t> rest = offsets;
  for (std::size_t i = 0; i < pieces_.size(); ++i) {
    const BrickBox& bricks = pieces_[i].bricks;
    const auto own = rest.first(static_cast<std::size_t>(bricks.count()));
    rest = rest.subspan(own.size());
    if (std::ranges::find(own, kNotInSlot) == own.end()) continue;
    cut_along_grid<BrickUnit>(pieces_[i].piece, terms_.layout, VoxelCoord::all(brick_.size),
                              [&](BrickCoord at, const Piece& part) {
                                if (own[bricks.index_of(at)] == kNotInSlot)
                                  note_absent(sources_[i], part, at);
                              });
  }
  pieces_.clear();
  sources_.clear();
}

void Sender::note_absent(const Source& source, const Piece& piece, BrickCoord brick) {
  if (source.level != absent_source_.level || sent_.size() == kMaxAbsentPieces) send_absent();
  absent_source_ = source;
  append_joined(absent_, piece, terms_.layout);
  sent_.push_back({brick, piece.count.product()});
}

void Sender::send_absent() {
  if (absent_.empty()) return;
  borrow(absent_source_, std::exchange(absent_, {}));
  link_.promoter().note(absent_source_.name, std::exchange(sent_, {}));
}

void Sender::borrow(const Source& source, std::span<const Piece> boxes) const {
  const auto from_host = [&](std::span<const FoundPiece> pieces) {
    link_.pool().send(link_.team(), pieces, output_);
  };
  // The seals of those tiles tell something only once the kernel has run.
  const auto gather_and_wait = [&](std::span<const FoundPiece> pieces) {
    link_.pool().gather(pieces, output_);
    for (const auto fence = link_.pool().fence(terms_.stream); fence && !fence->passed();
         std::this_thread::sleep_for(kPollPause)) {
      fence->require_reachable();
      InterruptCheck::run_if_due();
    }
  };
  Borrower(link_, source.name, *source.level, terms_.layout, from_host, nullptr, gather_and_wait)
      .read(boxes, terms_.reach);
}

}  // namespace brickcache
