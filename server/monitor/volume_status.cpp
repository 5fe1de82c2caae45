#include "server/monitor/volume_status.h"

#include <algorithm>
#include <unordered_map>

#include "server/catalog/catalog.h"

namespace brickcache {
namespace {

constexpr std::int64_t kMaxCellsAlong = 32;

/// Counts one level's bricks as seen from two sides.
class Shadows {
 public:
  explicit Shadows(const BrickBox& cores)
      : cores_(cores),
        grid_{BrickCoord::per_axis([&](int i) { return ceil_div(cores.hi[i], kMaxCellsAlong); })},
        cells_(grid_.cells_touching(cores).hi) {}

  void add(BrickCoord brick) {
    ++bricks_;
    if (!cores_.contains(brick)) return;
    for (const int axis : {0, 1}) {
      counts_[axis].resize(static_cast<std::size_t>(cells_[axis] * cells_.x));
      ++counts_[axis][brick[axis] / grid_.step[axis] * cells_.x + brick.x / grid_.step.x];
    }
  }

  std::uint64_t bricks() const { return bricks_; }
  Residence residence() const { return {bricks_, rows_along(1), rows_along(0)}; }

 private:
  struct CellUnit;

  std::vector<std::string> rows_along(int axis) const {
    std::vector<std::string> rows(static_cast<std::size_t>(cells_[axis]),
                                  std::string(static_cast<std::size_t>(cells_.x), '0'));
    for (std::int64_t i = 0; i < std::ssize(counts_[axis]); ++i) {
      Coord<CellUnit> cell{0, 0, i % cells_.x};
      cell[axis] = i / cells_.x;
      const BrickCoord shape = (grid_.cell(cell) & cores_).shape();
      const std::int64_t behind = shape[axis] * shape.x * cores_.hi[1 - axis];
      const std::int64_t count = counts_[axis][i];
      rows[cell[axis]][cell.x] =
          static_cast<char>('0' + (count == 0 ? 0 : 1 + 8 * std::min(count, behind) / behind));
    }
    return rows;
  }

  BrickBox cores_;
  Grid<CellUnit, BrickUnit> grid_;
  Coord<CellUnit> cells_;
  std::uint64_t bricks_ = 0;
  std::array<std::vector<std::int64_t>, 2> counts_;
};

struct Tally {
  std::size_t volume;
  LevelStatus level;
  std::uint64_t brick_bytes;
  Shadows gpu;
  Shadows host;
  const Level* source;
  std::uint64_t tile_bytes = 0;
  std::uint64_t block_bricks = 0;
};

}  // namespace

VolumeStatus status_of(const CatalogEntry& entry) {
  VolumeStatus status{entry.id, entry.info.spec, entry.info.type, entry.info.levels[0].shape, entry.handles};
  status.spec.path = shown_path(status.spec.path);
  return status;
}

std::vector<VolumeStatus> resident_volumes(const std::vector<const CatalogEntry*>& entries,
                                           const Scheduler& scheduler) {
  std::vector<VolumeStatus> volumes;
  std::unordered_map<LevelId, Tally> tallies;
  for (const CatalogEntry* entry : entries) {
    for (const auto& [labels, levels] : entry->pyramids) {
      for (std::size_t i = 0; i < levels.size(); ++i) {
        const Level& level = *levels[i];
        const Shadows none(level.cores());
        tallies.emplace(level.id, Tally{volumes.size(),
                                        {i, labels && level.derived, level.cores().hi, {}, {}},
                                        level.layout.brick().voxels() * level.layout.width(),
                                        none,
                                        none,
                                        &level});
      }
    }
    volumes.push_back(status_of(*entry));
  }
  scheduler.slots().for_each_brick([&](const NodeKey& brick) {
    if (const auto found = tallies.find(brick.level); found != tallies.end())
      found->second.gpu.add(brick.node.coord());
  });
  scheduler.host().blocks.for_each([&](const BlockContents& block) {
    const auto found = tallies.find(block.key.level);
    if (found == tallies.end()) return;
    block.layout.bricks.for_each([&](BrickCoord at) {
      if (block.has(at)) found->second.host.add(at);
      found->second.block_bricks += block.has(at) ? 1 : 0;
    });
  });
  // A tile stands for the bricks whose first voxel it has.
  const auto add_tile = [&](const TileKey& key, std::uint64_t bytes, bool stands_for_bricks) {
    const auto found = tallies.find(key.level);
    if (found == tallies.end()) return;
    Tally& tally = found->second;
    const LevelLayout& layout = tally.source->layout;
    tally.tile_bytes += bytes;
    if (!stands_for_bricks) return;
    const auto first_from = [&](VoxelCoord voxel) {
      return BrickCoord::per_axis([&](int i) { return ceil_div(voxel[i], layout.brick().size); });
    };
    BrickBox{first_from(key.box.lo), first_from(key.box.hi)}.for_each([&](BrickCoord at) {
      if (!scheduler.host().has_in_block(*tally.source, at)) tally.host.add(at);
    });
  };
  const HostTier& host = scheduler.host();
  host.tiles.for_each_in_pool(
      [&](const TileKey& key, std::uint64_t bytes) { add_tile(key, bytes, !host.packed.has(key)); });
  host.packed.for_each([&](const TileKey& key, std::uint64_t bytes) { add_tile(key, bytes, true); });

  std::vector<std::vector<const Tally*>> resident(volumes.size());
  for (const auto& [id, tally] : tallies) {
    if (tally.gpu.bricks() + tally.host.bricks() + tally.tile_bytes == 0) continue;
    volumes[tally.volume].gpu_bytes += tally.gpu.bricks() * tally.brick_bytes;
    volumes[tally.volume].host_bytes += tally.block_bricks * tally.brick_bytes + tally.tile_bytes;
    resident[tally.volume].push_back(&tally);
  }
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < volumes.size(); ++i) {
    if (volumes[i].handles > 0 || !resident[i].empty()) order.push_back(i);
  }
  std::ranges::sort(order, std::greater(), [&](std::size_t i) {
    return std::tuple(volumes[i].gpu_bytes, volumes[i].host_bytes, volumes[i].id);
  });
  order.resize(std::min(order.size(), kMaxShownVolumes));
  std::vector<VolumeStatus> shown;
  for (const std::size_t i : order) {
    std::vector<LevelStatus>& levels = shown.emplace_back(std::move(volumes[i])).levels;
    std::ranges::sort(resident[i], {},
                      [](const Tally* each) { return std::pair(each->level.index, each->level.labels); });
    // So that the figures fit a message, however many levels there are.
    resident[i].resize(std::min<std::size_t>(resident[i].size(), 12));
    for (const Tally* tally : resident[i]) {
      LevelStatus& level = levels.emplace_back(tally->level);
      level.gpu = tally->gpu.residence();
      level.host = tally->host.residence();
    }
  }
  return shown;
}

}  // namespace brickcache
