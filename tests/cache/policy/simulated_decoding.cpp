// The simulation's packed tiles, and the device that decodes them.
#include "tests/cache/policy/simulation.h"
#include "tests/support/expectations.h"
#include "util/voxels/copy.h"

namespace brickcache::test {

ReadResult Simulation::pack(const ReadJob& job) {
  const Contents& contents = contents_of(job);
  ReadResult result;
  std::uint64_t offset = job.workspace.offset;
  for (const TileStep& step : job.steps) {
    std::optional<PackedSize>& size = result.steps.emplace_back().packed;
    const Voxels voxels = contents.volume.voxels(step.box);
    const auto bytes = static_cast<std::uint32_t>(voxels.size());
    const bool damaged = !(contents.damage & step.box).empty();
    const bool plain =
        job.pack == PackAs::plain || packed_percent > 75 || (step.box.lo.x + step.box.lo.z) % 7 == 3;
    if (damaged && plain) continue;
    if (!damaged && is_zero(voxels) && step.box.lo.y % 3 != 1) {
      size = PackedSize();
    } else if (plain) {
      size = {bytes};
      std::ranges::copy(voxels, &arena_[offset]);
    } else {
      size = {bytes * packed_percent / 400 * 4 + 40, bytes, 1, bit_of(StreamKind::lz4)};
      std::fill_n(reinterpret_cast<std::uint32_t*>(&arena_[offset]), size->bytes / 4,
                  static_cast<std::uint32_t>(packed_.size()));
      packed_.push_back(damaged ? std::nullopt : std::optional(voxels));
    }
    offset += PackedPlace{0, *size}.extent_bytes();
  }
  EXPECT_LE(offset, job.workspace.offset + job.workspace.bytes);
  return result;
}

std::optional<Voxels> Simulation::unpacked(const PackedPlace& place, std::size_t bytes) const {
  if (place.size.zero()) return Voxels(bytes);
  if (place.size.plain()) return Voxels(&arena_[place.offset], &arena_[place.offset] + bytes);
  const std::span words(reinterpret_cast<const std::uint32_t*>(&arena_[place.offset]), place.size.bytes / 4);
  EXPECT_EQ(std::ranges::count(words, words[0]), std::ssize(words)) << "a packed tile is intact";
  return packed_.at(words[0]);
}

Voxels Simulation::brick_from(const TiledBrick& brick) const {
  const TileSet& set = *brick.tiles;
  const std::size_t width = width_of(set.type);
  Voxels voxels(plan.brick.voxels() * width);
  set.touching(brick.extent).for_each([&](TileCoord at) {
    const VoxelBox tile = set.grid.cell(at) & set.bounds;
    if (const std::uint64_t offset = set.offsets[set.tiles.index_of(at)]; offset != kZeroTile)
      copy_voxels({&pool_[offset], tile, width}, {voxels.data(), brick.extent, width}, tile & brick.extent);
  });
  return voxels;
}

void Simulation::begin_decode(DecodeJob job) {
  EXPECT_EQ(std::ranges::count(decodes, job.lane, &DecodeJob::lane), 0) << "a lane has one job";
  EXPECT_EQ(scheduler.counters().interactive_clients, 0U) << "no kernel runs while a client draws";
  std::uint64_t work_bytes = 0;
  for (const TileDecode& tile : job.tiles) {
    EXPECT_GE(tile.offset, plan.device_tiles.offset);
    poison(pool_, tile.offset, tile.shape.product() * job.width);
    work_bytes += tile.work_bytes(job.width);
  }
  EXPECT_LE(work_bytes, plan.work_bytes);
  decodes.push_back(std::move(job));
}

void Simulation::finish_decode(std::size_t index, Fault fault) {
  const DecodeJob job = std::move(decodes[index]);
  decodes.erase(decodes.begin() + static_cast<std::ptrdiff_t>(index));
  DecodeResult result;
  for (const TileDecode& tile : job.tiles) {
    const std::optional<Voxels> voxels = unpacked(tile.from, tile.shape.product() * job.width);
    if (voxels && fault == Fault::none) std::ranges::copy(*voxels, &pool_[tile.offset]);
    result.decoded.push_back(voxels.has_value());
    if (voxels) ++seen[tile.from.size.plain() ? "plain tiles sent" : "tiles decoded on the device"];
  }
  for (const TiledBrick& brick : job.bricks) {
    DenseVolume cut(TestVolume{brick.extent.shape(), brick.tiles->type});
    cut.bytes = brick_from(brick);
    const VoxelBox inside = brick.extent & brick.tiles->bounds;
    result.values.push_back(
        {cut.range({inside.lo - brick.extent.lo, inside.hi - brick.extent.lo}), !is_zero(cut.bytes)});
  }
  scheduler.finish_decode(job.lane, fault == Fault::none ? result : DecodeResult());
  advance();
}

}  // namespace brickcache::test
