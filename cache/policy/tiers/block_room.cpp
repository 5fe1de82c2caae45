// The block tier's half that finds room for a block: by dropping plain copies of packed blocks, by
// packing others, by evicting, and last by taking it from a stalled file.
#include <algorithm>

#include "cache/policy/tiers/block_tier.h"

namespace brickcache {
namespace {

// Of the pool: what clients used last stays plain, since unpacking takes milliseconds.
constexpr std::uint64_t kPlainShare = 4;

}  // namespace

void BlockTier::list_idle(Block& block) {
  const bool has_copy = packed_.has(block.key);
  if (!has_copy && !block.worth_packing) return;
  block.idle_list = has_copy ? &idle_with_copy_ : &idle_to_pack_;
  block.idle_place = block.idle_list->insert(block.idle_list->end(), &block);
  idle_bytes_ += block.layout.bytes;
}

void BlockTier::unlist_idle(Block& block) {
  if (block.idle_list == nullptr) return;
  std::exchange(block.idle_list, nullptr)->erase(block.idle_place);
  idle_bytes_ -= block.layout.bytes;
}

void BlockTier::evicted(Extent& extent) {
  if (!static_cast<BlockExtent&>(extent).packed) {
    erase(static_cast<Block&>(extent));
    return;
  }
  const NodeKey key = static_cast<PackedBlock&>(extent).contents.key;
  packed_.drop(key);
  if (const auto demand = demands_.find(key.level); demand != demands_.end()) {
    if (const auto found = demand->second.unplaced.find(key.node); found != demand->second.unplaced.end())
      take_back(found->second);
  }
}

void BlockTier::evict_all(const LevelFilter& chosen) {
  pool_.evict_all([&](const Extent& extent) {
    return chosen(static_cast<const BlockExtent&>(extent).packed
                      ? static_cast<const PackedBlock&>(extent).contents.key.level
                      : static_cast<const Block&>(extent).key.level);
  });
  tiles_.evict_all(chosen);
}

void BlockTier::erase(Block& block) {
  last_found_ = nullptr;
  unlist_idle(block);
  pool_.free(block);
  blocks_.erase(NodeKey(block.key));
}

/// Drops plain copies and starts to pack, until there is room or no more can be done for now.
bool BlockTier::make_room(std::uint64_t bytes, bool patient, bool for_sweep) {
  // A second block's room is kept, for packed blocks to move to and for one to be unpacked in.
  const auto has_room = [&] { return pool_.has_room_for_two(bytes); };
  const auto take_from = [&](const std::list<Block*>& idle) -> Block* {
    if (has_room() || (!patient && idle_bytes_ <= plan_.blocks.bytes() / kPlainShare)) return nullptr;
    const auto found =
        std::ranges::find_if(idle, [&](const Block* each) { return !pool_.spared(*each, for_sweep); });
    Block* block = found == idle.end() ? nullptr : *found;
    if (block != nullptr) unlist_idle(*block);
    return block;
  };
  while (Block* block = take_from(idle_with_copy_)) {
    if (packed_.has(block->key)) {
      erase(*block);
    } else {
      list_idle(*block);  // Its copy has been evicted since.
    }
  }
  while (Block* block = packed_.packing() < plan_.packers() ? take_from(idle_to_pack_) : nullptr) {
    packed_.pack(static_cast<const BlockContents&>(*block), *block, for_sweep);
    erase(*block);
  }
  return has_room();
}

bool BlockTier::is_stalled(const Demand& demand) const {
  return tiles_.shares().stalled_files().contains(demand.level->file);
}

/// True if nobody has been told of its place.
bool BlockTier::can_give_way(const Block& block) const {
  bool needs_place = block.pins > 0 || std::ranges::any_of(block.bricks, [](const Brick& brick) {
                       return brick.wanted && (!brick.listed || brick.error);
                     });
  block.layout.tiles.for_each([&](TileCoord tile) {
    needs_place = needs_place ||
                  (block.pieces[block.layout.tiles.index_of(tile)] == PieceState::requested &&
                   tiles_.is_with_reader(block.key.level, block.level->layout.tile_box(block.layout, tile)));
  });
  return !needs_place;
}

/// Sends one block of a stalled file back to wait for a place. False if there is none, or if the files that
/// are not stalled have half of the pool already.
bool BlockTier::take_from_stalled(std::uint64_t wanted_bytes) {
  if (tiles_.shares().stalled_files().empty()) return false;
  std::uint64_t others_bytes = 0;
  for (const auto& [id, demand] : demands_) others_bytes += is_stalled(demand) ? 0 : demand.held_bytes;
  if (others_bytes > 0 && others_bytes + wanted_bytes > plan_.blocks.bytes() / 2) return false;
  const auto found = std::ranges::find_if(blocks_, [&](const auto& each) {
    const Block& block = each.second;
    return block.level && is_stalled(demands_.at(block.key.level)) && can_give_way(block);
  });
  if (found == blocks_.end()) return false;
  Block& block = found->second;
  const SharedLevel level = block.level;
  std::vector<std::pair<NodeId, Manner>> wants;
  for (const NodeId brick : block.unreported) {
    const Brick& state = block.bricks[block.layout.bricks.index_of(brick.coord())];
    if (state.wanted) wants.emplace_back(brick, Manner{state.urgency, state.bulk, block.swept, false, false});
  }
  withdraw_pieces(block);
  Demand& demand = demands_.at(level->id);
  demand.held_bytes -= block.layout.bytes;
  demand.passed_over = true;
  erase(block);
  for (const auto& [brick, manner] : wants) want(level, brick, manner);
  return true;
}

/// For a block that is plain again, and was wanted meanwhile.
void BlockTier::adopt_wants(const NodeKey& key) {
  const auto found = demands_.find(key.level);
  if (found == demands_.end() || !found->second.unplaced.contains(key.node)) return;
  Demand& demand = found->second;
  auto unplaced = demand.unplaced.extract(key.node);
  demand.queue.remove(unplaced.mapped());
  for (const auto& [brick, manner] : unplaced.mapped().wants) want(SharedLevel(demand.level), brick, manner);
}

void BlockTier::finish_packing(JobId id, PackedSizes sizes) {
  const PackedTier::Finished finished = packed_.finish(id, std::move(sizes));
  if (finished.refused != nullptr) {
    Block& block = blocks_[finished.refused->key];
    static_cast<BlockContents&>(block) = *finished.refused;
    pool_.transfer(*finished.extent, block);
    pool_.put_back(block);
    packed_.drop(block.key);
    adopt_wants(NodeKey(block.key));
  }
  const auto is_packed = [](const Extent& extent) { return static_cast<const BlockExtent&>(extent).packed; };
  while (packed_.record_bytes() > plan_.packed_record_bytes && pool_.evict_first(is_packed)) {
  }
  if (!finished.unpacked) return;
  Block& block = blocks_.at(*finished.unpacked);
  block.unpacking = false;
  --block.pins;
  block.layout.bricks.for_each([&](BrickCoord at) {
    if (block.bricks[block.layout.bricks.index_of(at)].wanted) request_pieces(block, at);
  });
  mark_changed(block);
  let_go_if_idle(block);
}

}  // namespace brickcache
