#include "cache/policy/tiers/host_tier.h"

namespace brickcache {

HostTier::HostTier(const MemoryPlan& plan)
    : pool(plan.pool, seals, [this](Extent& extent) { evicted(extent); }),
      tiles(plan, pool, seals),
      packed(pool),
      blocks(pool, packed, tiles),
      placer(plan, pool, packed, blocks, tiles) {}

void HostTier::evicted(Extent& extent) {
  using enum Extent::Kind;
  if (extent.kind == tile) return tiles.evicted(extent);
  if (extent.kind == block) return blocks.erase(static_cast<BlockTier::Block&>(extent));
  placer.packed_copy_evicted(NodeKey(static_cast<PackedBlock&>(extent).contents.key));
}

void HostTier::evict_all(const LevelFilter& chosen) {
  pool.evict_all([&](const Extent& extent) {
    using enum Extent::Kind;
    return chosen(extent.kind == tile    ? TileTier::level_of(extent)
                  : extent.kind == block ? static_cast<const BlockTier::Block&>(extent).key.level
                                         : static_cast<const PackedBlock&>(extent).contents.key.level);
  });
  tiles.evict_from_passage(chosen);
}

std::vector<SettledBrick> HostTier::collect() {
  std::vector<SettledBrick> settled;
  placer.place_all(settled);
  blocks.collect(settled);
  return settled;
}

void HostTier::dispatch(std::vector<ReadJob>& reads, std::vector<PackJob>& packs) {
  tiles.dispatch(reads, placer.gathering());
  packed.dispatch(packs);
}

void HostTier::finish_read(JobId id, ReadResult result) {
  for (const PastedShare& pasted : tiles.finish(id, std::move(result))) blocks.take_in(pasted);
}

bool HostTier::has_in_blocks(const Level& level, const BrickBox& bricks) const {
  const auto has = [&](BrickCoord at) {
    const NodeId brick = NodeId::of_brick(at);
    const NodeKey key{level.id, level.layout.block_of(brick)};
    const BlockContents* plain = blocks.contents_of(key);
    const PackedBlock* copy = plain == nullptr ? packed.find(key) : nullptr;
    return (plain != nullptr && plain->has(at)) || (copy != nullptr && copy->contents.has(at)) ||
           level.known_zero(brick);
  };
  bool all = has(bricks.lo);
  if (all) bricks.for_each([&](BrickCoord at) { all = all && has(at); });
  return all;
}

void HostTier::for_each_block(const std::function<void(const BlockContents&)>& visit) const {
  blocks.for_each(visit);
  packed.for_each([&](const BlockContents& contents) {
    if (blocks.contents_of(contents.key) == nullptr) visit(contents);
  });
}

TierCounters HostTier::counters() const {
  return {blocks.counters().hits, blocks.counters().misses, pool.evictions(), pool.used_bytes()};
}

std::pair<std::size_t, std::size_t> HostTier::check_invariants() const {
  const auto [wanted, requested] = blocks.check_invariants();
  const TileTier::Totals of_tiles = tiles.check_invariants();
  invariant(blocks.size() + packed.check_invariants() + of_tiles.in_pool == pool.check_invariants(),
            "every placed extent is a block or a tile");
  invariant(requested == of_tiles.shares, "every requested share is with a tile");
  return {wanted + placer.check_invariants(), of_tiles.loans};
}

}  // namespace brickcache
