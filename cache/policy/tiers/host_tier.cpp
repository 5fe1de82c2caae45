#include "cache/policy/tiers/host_tier.h"

namespace brickcache {

HostTier::HostTier(const MemoryPlan& plan)
    : pool(plan.pool, seals, [this](Extent& extent) { evicted(extent); }),
      ready(plan.pool, pool),
      shares(plan),
      packed(plan, pool, ready, shares),
      tiles(plan, pool, seals, shares, packed),
      blocks(pool, tiles),
      placer(plan, pool, ready, packed, blocks, tiles) {}

void HostTier::evicted(Extent& extent) {
  using enum Extent::Kind;
  if (extent.kind == tile) return tiles.evicted(extent);
  if (extent.kind == block) return blocks.erase(static_cast<BlockTier::Block&>(extent));
  packed.evicted(extent);
}

void HostTier::evict_all(const LevelFilter& chosen) {
  pool.evict_all([&](const Extent& extent) {
    using enum Extent::Kind;
    return chosen(extent.kind == tile    ? TileTier::level_of(extent)
                  : extent.kind == block ? static_cast<const BlockTier::Block&>(extent).key.level
                                         : PackedTier::level_of(extent));
  });
  tiles.evict_from_passage(chosen);
}

std::vector<SettledBrick> HostTier::collect() {
  std::vector<SettledBrick> settled;
  placer.place_all();
  blocks.collect(settled);
  return settled;
}

bool HostTier::dispatch(std::vector<ReadJob>& reads) {
  const std::optional<Urgency> next_packed = packed.next_urgency();
  tiles.dispatch(reads, next_packed);
  if (!next_packed) return false;
  const bool refused = packed.dispatch(reads);
  tiles.dispatch(reads, std::nullopt);
  return refused;
}

void HostTier::finish_read(JobId id, ReadResult result) {
  if (packed.has_job(id)) return packed.finish(id, result);
  for (const PastedShare& pasted : tiles.finish(id, std::move(result))) blocks.take_in(pasted);
}

bool HostTier::has_in_block(const Level& level, BrickCoord brick) const {
  const BlockContents* block = blocks.contents_of({level.id, level.layout.block_of(NodeId::of_brick(brick))});
  return block != nullptr && block->has(brick);
}

bool HostTier::has_in_blocks(const Level& level, const BrickBox& bricks) const {
  const LevelLayout& layout = level.layout;
  // Other tiles are the same whoever reads them.
  const auto has_strips = [&](BrickCoord at) {
    if (layout.tile() || !level.stocked_packed.value_or(false)) return false;
    const BlockLayout block = layout.block(layout.block_of(NodeId::of_brick(at)));
    bool all = true;
    layout.tiles_of(block, at).for_each(
        [&](TileCoord tile) { all = all && packed.has({level.id, layout.tile_box(block, tile)}); });
    return all;
  };
  const auto has = [&](BrickCoord at) {
    return has_in_block(level, at) || level.known_zero(NodeId::of_brick(at)) || has_strips(at);
  };
  bool all = has(bricks.lo);
  if (all) bricks.for_each([&](BrickCoord at) { all = all && has(at); });
  return all;
}

TierCounters HostTier::counters() const {
  return {blocks.counters().hits, blocks.counters().misses, pool.evictions(), pool.used_bytes()};
}

std::pair<std::size_t, std::size_t> HostTier::check_invariants() const {
  const auto [wanted, requested] = blocks.check_invariants();
  const TileTier::Totals of_tiles = tiles.check_invariants();
  invariant(blocks.size() + packed.check_invariants() + of_tiles.in_pool == pool.check_invariants(),
            "every placed extent is a block or a tile");
  invariant(shares.check_invariants() == tiles.jobs() + packed.jobs(), "each job has its share");
  invariant(requested == of_tiles.shares, "every requested share is with a tile");
  return {wanted + placer.check_invariants(), of_tiles.loans};
}

}  // namespace brickcache
