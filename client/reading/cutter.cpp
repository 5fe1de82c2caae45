#include "client/reading/cutter.h"

#include <tsl/robin_map.h>

#include <utility>

#include "proto/tiling.h"

namespace brickcache {
namespace {

constexpr std::size_t kRoundPieces = 65536;

struct MixedHash {
  std::size_t operator()(std::uint64_t index) const { return index * 0x9e3779b97f4a7c15 >> 32; }
};

bool join(Piece& first, const Piece& second, const PieceLayout& layout) {
  for (int axis = 0; axis < kAxes; ++axis) {
    const Piece next = layout.part_of(first, axis, first.count[axis], second.count[axis]);
    if (next.from != second.from || next.count != second.count || next.to != second.to) continue;
    first.count[axis] += second.count[axis];
    return true;
  }
  return false;
}

}  // namespace

void cut_into_rounds(std::span<const Piece> boxes, const PieceLayout& layout, VoxelCoord cell_shape,
                     VoxelCoord level_shape, const std::function<void(const Round&)>& carry_out) {
  const Grid<TileUnit> grid{cell_shape};
  const VoxelBox level{{}, level_shape};
  const TileBox all = grid.cells_touching(level);
  Round round;
  tsl::robin_map<std::uint64_t, std::uint32_t, MixedHash> places;
  const auto add = [&](TileCoord at, const Piece& piece) {
    // The pieces of one box all lie in different cells.
    auto index = static_cast<std::uint32_t>(round.cells.size());
    if (boxes.size() > 1) index = places.try_emplace(all.index_of(at), index).first->second;
    const VoxelBox reach = layout.reach_of(piece);
    if (index == round.cells.size()) round.cells.push_back({grid.cell(at) & level, reach});
    Round::Cell& cell = round.cells[index];
    cell.needed = {VoxelCoord::per_axis([&](int i) { return std::min(cell.needed.lo[i], reach.lo[i]); }),
                   VoxelCoord::per_axis([&](int i) { return std::max(cell.needed.hi[i], reach.hi[i]); })};
    round.pieces.push_back(
        {piece, index, std::exchange(cell.last_piece, static_cast<std::uint32_t>(round.pieces.size()))});
    if (round.pieces.size() < kRoundPieces && round.cells.size() < kMaxBorrowedBoxes) return;
    carry_out(std::exchange(round, {}));
    places.clear();
  };
  for (const Piece& box : boxes) cut_along_grid<TileUnit>(box, layout, cell_shape, add);
  if (!round.cells.empty()) carry_out(round);
}

void append_joined(std::vector<Piece>& boxes, const Piece& piece, const PieceLayout& layout) {
  boxes.push_back(piece);
  while (boxes.size() > 1 && join(boxes[boxes.size() - 2], boxes.back(), layout)) boxes.pop_back();
}

}  // namespace brickcache
