#include "cache/model/level.h"

namespace brickcache {

BrickBox Level::footprint(const VoxelBox& voxels) const {
  if (!derived) invariant_broken("only a derived level has a footprint");
  const VoxelBox inside = voxels & layout.box();
  if (inside.empty()) return {};
  return layout.brick().covering(VoxelBox{inside.lo * derived->scale, inside.hi * derived->scale} &
                                 derived->stored->layout.box());
}

bool Level::zero_below(NodeId brick) const {
  return derived && derived->stored->zeros.contains(footprint(layout.brick().extent(brick.coord())));
}

bool Level::known_zero(NodeId brick) const {
  return zeros.contains(brick) || zero_below(brick);
}

ValueRange Level::range_of(NodeId brick) const {
  if (const ValueRange* range = ranges_.find({id, brick})) return *range;
  // A derived brick may be zero only because its means rounded to that.
  return (derived ? zero_below(brick) : zeros.contains(brick)) ? ValueRange{0, 0} : ValueRange::all();
}

void Level::record(NodeId brick, bool zero, ValueRange range) {
  if (zero) zeros.add(brick);
  if (zero && !derived) return;
  if (ranges_.families() > max_families_) ranges_ = {};
  ranges_.put({id, brick}, range);
}

SharedLevel derive_level(LevelId id, const SharedLevel& finer, VoxelCoord factor, const LevelLayout& layout,
                         std::size_t max_nodes) {
  auto level = std::make_shared<Level>(id, layout, max_nodes);
  Derivation derivation{
      finer, finer, 1, factor, factor, BrickCoord::all(2), 8, ZeroMap(level->cores(), max_nodes)};
  if (const auto& below = finer->derived) {
    derivation.stored = below->stored;
    derivation.height = below->height + 1;
    derivation.scale = below->scale * factor;
  }
  level->derived = std::move(derivation);
  level->file = finer->file;
  return level;
}

}  // namespace brickcache
