#include "client/reading/borrower.h"

#include "client/interrupt_check.h"
#include "proto/sweep.h"
#include "proto/tiling.h"

namespace brickcache {

/// One `Borrow` message and its answers. Destroying it cancels what is unanswered, and returns what is on
/// loan.
class Borrower::Request {
 public:
  Request(DaemonLink& link, const wire::BorrowT& message)
      : link_(link), inbox_(link), open_(message.boxes.size()) {
    link.send(encode(inbox_.id(), message));
  }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  ~Request() {
    if (open_ > 0) link_.send(encode(inbox_.id(), wire::CancelT()));
    give_back();
  }

  bool done() const { return open_ == 0; }

  /// Returns the last ones, waits for more, and takes all that have come. Throws the first refusal.
  const std::vector<wire::Loan>& next() {
    give_back();
    for (std::optional<Frame> payload = inbox_.expect(); payload;
         payload = done() ? std::nullopt : inbox_.next({})) {
      const std::optional<Error> refusal = take_in(*payload);
      if (!refusal) continue;
      // A cancel is answered at once, and the loans that crossed it go back too.
      link_.send(encode(inbox_.id(), wire::CancelT()));
      while (!done()) take_in(inbox_.expect());
      throw Error(*refusal);
    }
    return loans_;
  }

 private:
  /// Returns its first refusal.
  std::optional<Error> take_in(const Frame& payload) {
    const auto answers = DaemonLink::reply_in<wire::AnswersT>(payload);
    loans_.insert(loans_.end(), answers.loans.begin(), answers.loans.end());
    std::size_t answered = answers.loans.size();
    for (const auto& refusal : answers.refusals) answered += refusal->indices.size();
    open_ -= std::min(open_, answered);
    return answers.refusals.empty() ? std::nullopt
                                    : std::optional(from_wire(*answers.refusals.front()->failure));
  }

  void give_back() {
    wire::ReturnT message;
    for (const wire::Loan& loan : std::exchange(loans_, {})) {
      if (loan.id() != 0) message.loans.push_back(loan.id());
    }
    if (!message.loans.empty()) link_.tell(message);
  }

  DaemonLink& link_;
  DaemonLink::Inbox inbox_;
  std::size_t open_;
  std::vector<wire::Loan> loans_;
};

Borrower::Borrower(DaemonLink& link, HostArena::Source source, const LevelInfo& level,
                   const PieceLayout& layout, Sink sink, std::function<void()> before_copying, Sink pool_sink)
    : link_(link),
      arena_(link.arena()),
      source_(source),
      level_(level),
      layout_(layout),
      sink_(std::move(sink)),
      pool_sink_(std::move(pool_sink)),
      before_copying_(std::move(before_copying)) {}

void Borrower::read(std::span<const Piece> boxes, VoxelCoord reach) {
  const auto read_from_blocks = [&](std::span<const Piece> some) {
    cut_into_rounds(some, layout_, VoxelCoord::all(link_.daemon().brick.size), level_.shape,
                    [&](const Round& round) { read_round(round, std::nullopt); });
  };
  if (level_.derived) return read_from_blocks(boxes);
  const VoxelCoord tile =
      tile_for(level_, layout_.width).value_or(strip_for(reach, level_.shape, layout_.width));
  cut_into_rounds(boxes, layout_, tile, level_.shape, [&](const Round& round) {
    read_tiles(round, tile);
    if (!in_blocks_.empty()) read_from_blocks(std::exchange(in_blocks_, {}));
  });
}

/// The daemon judges damage by one box around all that is wanted of a tile. That may take in a damaged chunk
/// between two patches, or between two steps. So then the round is asked for again, chunk by chunk.
void Borrower::read_tiles(const Round& round, VoxelCoord tile) try {
  read_round(round, tile);
} catch (const Error& error) {
  const VoxelCoord part =
      (VoxelBox{{}, level_.chunk.value_or(VoxelCoord{1, tile.y, tile.x})} & VoxelBox{{}, tile}).hi;
  const bool dense = layout_.step == VoxelCoord::all(1) && round.pieces.size() == round.cells.size();
  if (error.code() != ErrorCode::unreadable || part == tile || dense) throw;
  std::vector<Piece> pieces(round.pieces.size());
  std::ranges::transform(round.pieces, pieces.begin(), &Round::Link::piece);
  cut_into_rounds(pieces, layout_, part, level_.shape, [&](const Round& finer) { read_round(finer, tile); });
}

void Borrower::read_round(const Round& round, std::optional<VoxelCoord> tile) {
  std::vector<Found> known;
  std::vector<std::uint32_t> missing;
  known.reserve(round.cells.size());
  for (std::uint32_t cell = 0; const auto& place : arena_.recall(source_, round.cells)) {
    place ? known.push_back({cell, *place}) : missing.push_back(cell);
    ++cell;
  }
  // Before the request, so that the daemon does not make room for it with what is about to be copied.
  if (std::vector<wire::Place> uses = arena_.take_uses(!missing.empty()); !uses.empty())
    link_.tell(wire::ReturnT{{}, {}, std::move(uses)});
  if (missing.empty()) copy(round, std::exchange(known, {}), missing);
  while (!missing.empty()) borrow(round, tile, std::exchange(missing, {}), std::exchange(known, {}), missing);
}

void Borrower::borrow(const Round& round, std::optional<VoxelCoord> tile,
                      const std::vector<std::uint32_t>& cells, const std::vector<Found>& known,
                      std::vector<std::uint32_t>& lost) {
  wire::BorrowT message;
  message.volume = source_.volume;
  message.level = source_.level;
  if (tile) message.tile = std::make_unique<wire::Coord>(to_wire(*tile));
  message.for_device = pool_sink_ && tile && std::max({tile->z, tile->y, tile->x}) <= kMaxTaskAxis;
  message.boxes.reserve(cells.size());
  std::uint64_t bytes = 0;
  for (const std::uint32_t cell : cells) {
    message.boxes.push_back(to_wire(round.cells[cell].needed));
    bytes += std::max(static_cast<std::uint64_t>(round.cells[cell].box.count()) * layout_.width,
                      level_.chunk_bytes);
  }
  message.timeout_ms =
      static_cast<std::uint32_t>(std::min<std::int64_t>(patience_for(level_, bytes).count(), UINT32_MAX));
  Request request(link_, message);
  copy(round, known, lost);
  for (std::vector<Found> found; !request.done(); found.clear()) {
    for (const wire::Loan& loan : request.next()) {
      const std::uint32_t cell = cells.at(loan.index());
      if (loan.in_blocks()) {
        round.for_pieces_of(cell, [&](const Piece& piece) { append_joined(in_blocks_, piece, layout_); });
        continue;
      }
      found.push_back({cell, {loan.place().offset(), loan.place().seal(), from_wire(loan.array())}});
      if (!loan.damaged() && !arena_.in_pool(found.back().place))
        arena_.remember(source_, round.cells[cell].box, found.back().place);
    }
    copy(round, found, lost);
  }
}

void Borrower::copy(const Round& round, std::span<const Found> found, std::vector<std::uint32_t>& lost) {
  if (before_copying_) std::exchange(before_copying_, nullptr)();
  if (found.empty()) return;
  InterruptCheck::run_if_due();
  std::vector<FoundPiece> pieces;
  pieces.reserve(found.size());
  std::vector<FoundPiece> in_pool;
  for (const Found& each : found) {
    const std::optional<std::uint64_t> offset = arena_.in_pool(each.place);
    round.for_pieces_of(each.cell, [&](const Piece& piece) {
      offset ? in_pool.push_back(
                   {piece, static_cast<const std::byte*>(link_.pool().address(*offset)), each.place.array})
             : pieces.push_back(arena_.locate(piece, each.place));
    });
  }
  if (!pieces.empty()) sink_(pieces);
  if (!in_pool.empty()) pool_sink_(in_pool);
  for (const Found& each : found) {
    if (!arena_.is_intact(each.place)) lost.push_back(each.cell);
  }
}

}  // namespace brickcache
