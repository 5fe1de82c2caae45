#include "cache/policy/block_tier.h"

#include <algorithm>

namespace brickcache {

BlockTier::BlockTier(const MemoryPlan& plan)
    : packed_(&pool_),
      pool_(plan.blocks, [this](Extent& extent) { evicted(extent); }),
      pool_bytes_(plan.blocks.bytes()),
      max_packing_(plan.packers()),
      tiles_(plan),
      level_share_bytes_(level_share(plan.blocks.bytes())) {}

BlockTier::Demand& BlockTier::demand_of(const SharedLevel& level) {
  Demand& demand = demands_[level->id];
  demand.level = level;
  return demand;
}

void BlockTier::retire_if_idle(const Demand& demand) {
  if (demand.held_bytes == 0 && demand.unplaced.empty()) demands_.erase(LevelId{demand.level->id});
}

void BlockTier::want(const SharedLevel& level, NodeId brick, const Manner& manner) {
  const NodeId node = level->layout.block_of(brick);
  if (const auto found = blocks_.find({level->id, node}); found != blocks_.end()) {
    Block& block = found->second;
    if (!block.level) {
      block.level = level;
      unlist_idle(block);
      pool_.hold(block);
      demand_of(level).held_bytes += block.layout.bytes;
    }
    want_in(block, brick, manner);
    return;
  }
  Demand& demand = demand_of(level);
  Unplaced& unplaced = demand.unplaced[node];
  if (unplaced.wants.empty()) packed_.touch({level->id, node});
  unplaced.node = node;
  unplaced.wants[brick] = manner;
  demand.queue.promote(unplaced, manner.urgency);
}

void BlockTier::want_in(Block& block, NodeId brick, const Manner& manner) {
  const BrickCoord at = brick.coord();
  Brick& state = block.bricks[block.layout.bricks.index_of(at)];
  if (!std::exchange(state.wanted, true)) {
    ++(state.missing_pieces == 0 ? counters_.hits : counters_.misses);
    ++block.wanted_bricks;
    state.reported = false;
  }
  state.urgency = manner.urgency;
  state.bulk = manner.bulk;
  block.swept = block.swept && manner.sweep;
  block.worth_packing = block.worth_packing || !manner.bulk || manner.stocking;
  if (block.unpacking) return;
  request_pieces(block, at);
  mark_changed(block);
}

/// Strictly in order: small blocks that passed a large one could keep it out for ever.
bool BlockTier::place_most_urgent() {
  Demand* best = nullptr;
  for (auto& [id, demand] : demands_) {
    if (demand.queue.empty() ||
        (best != nullptr && best->queue.front_urgency() < demand.queue.front_urgency()))
      continue;
    if (packed_.busy({id, demand.queue.front().node})) continue;
    const std::uint64_t bytes = demand.level->layout.block(demand.queue.front().node).bytes;
    if (demand.held_bytes == 0 || demand.held_bytes + bytes <= level_share_bytes_) best = &demand;
  }
  if (best == nullptr) return false;

  Unplaced& unplaced = best->queue.front();
  const LevelLayout& layout = best->level->layout;
  const NodeKey key{best->level->id, unplaced.node};
  const BlockLayout shape = layout.block(key.node);
  Manner all = unplaced.wants.begin()->second;
  for (const auto& [brick, manner] : unplaced.wants) all.merge(manner);
  // A stream over packed blocks is patient too, or it would evict those that it has yet to come to.
  const bool patient = all.stocking || (all.bulk && packed_.has(key));
  // A pinned block may be waiting for this very one, so it is no room on its way.
  if (!make_room(shape.bytes, patient, best->pins > 0 ? 0 : best->held_bytes)) return false;

  Block& block = blocks_[key];
  const bool is_packed = packed_.has(key);
  const BlockContents* copy = is_packed ? packed_.unpack(key, block, all.sweep) : nullptr;
  if (is_packed ? copy == nullptr : !pool_.place(block, shape.bytes, all.sweep)) {
    blocks_.erase(key);
    // With nothing else held, only the packed copy itself can be in the way.
    const bool in_own_way =
        is_packed && packed_.packing() == 0 &&
        std::ranges::none_of(demands_, [](const auto& each) { return each.second.held_bytes > 0; });
    if (in_own_way) packed_.drop(key);
    return in_own_way;
  }
  block.level = best->level;
  if (copy != nullptr) {
    static_cast<BlockContents&>(block) = *copy;
    block.unpacking = true;
    ++block.pins;
  } else {
    static_cast<BlockContents&>(block) = {
        key,
        shape,
        layout.width(),
        {},
        std::vector<PieceState>(static_cast<std::size_t>(shape.tiles.count()))};
    block.bricks.reserve(static_cast<std::size_t>(shape.bricks.count()));
    shape.bricks.for_each([&](BrickCoord at) {
      block.bricks.emplace_back().missing_pieces = layout.tiles_of(shape, at).count();
    });
  }
  for (const auto& [brick, manner] : unplaced.wants) want_in(block, brick, manner);
  best->held_bytes += block.layout.bytes;
  best->queue.remove(unplaced);
  best->unplaced.erase(key.node);
  return true;
}

void BlockTier::unwant(const Level& level, NodeId brick) {
  const NodeId node = level.layout.block_of(brick);
  const auto found = blocks_.find({level.id, node});
  if (found == blocks_.end()) {
    Demand& demand = demands_.at(level.id);
    Unplaced& unplaced = demand.unplaced.at(node);
    unplaced.wants.erase(brick);
    if (!unplaced.wants.empty()) return;
    demand.queue.remove(unplaced);
    demand.unplaced.erase(node);
    retire_if_idle(demand);
    return;
  }
  Block& block = found->second;
  Brick& state = block.bricks[block.layout.bricks.index_of(brick.coord())];
  invariant(state.wanted, "only a wanted brick is given up");
  state.wanted = false;
  if (!state.damaged) state.error.reset();
  if (--block.wanted_bricks > 0) {
    // Bulk bricks may have been waiting for this one.
    if (state.missing_pieces > 0) mark_changed(block);
    return;
  }
  withdraw_pieces(block);
  let_go_if_idle(block);
}

void BlockTier::pin(const Level& level, NodeId brick) {
  ++blocks_.at({level.id, level.layout.block_of(brick)}).pins;
  ++demands_.at(level.id).pins;
}

void BlockTier::unpin(const Level& level, NodeId brick) {
  Block& block = blocks_.at({level.id, level.layout.block_of(brick)});
  --block.pins;
  --demands_.at(level.id).pins;
  let_go_if_idle(block);
}

void BlockTier::request_pieces(Block& block, BrickCoord brick) {
  const Brick& state = block.bricks[block.layout.bricks.index_of(brick)];
  if (state.missing_pieces == 0) return;
  const LevelLayout& layout = block.level->layout;
  layout.tiles_of(block.layout, brick).for_each([&](TileCoord tile) {
    const std::size_t index = block.layout.tiles.index_of(tile);
    const VoxelBox box = layout.tile_box(block.layout, tile);
    if (block.pieces[index] == PieceState::requested) {
      tiles_.promote(block.key.level, box, state.urgency);
    } else if (block.pieces[index] == PieceState::absent) {
      block.pieces[index] = PieceState::requested;
      ++block.requested_pieces;
      tiles_.want(block.level, box, {block.key, index, {block.offset, block.layout.box}}, state.urgency);
    }
  });
}

void BlockTier::withdraw_pieces(Block& block) {
  if (block.requested_pieces == 0) return;
  block.layout.tiles.for_each([&](TileCoord tile) {
    PieceState& piece = block.pieces[block.layout.tiles.index_of(tile)];
    if (piece == PieceState::requested &&
        tiles_.withdraw(block.level->layout.tile_box(block.layout, tile), block.key)) {
      piece = PieceState::absent;
      --block.requested_pieces;
    }
  });
}

void BlockTier::mark_changed(Block& block) {
  if (!std::exchange(block.changed, true)) changed_.push_back(block.key);
}

void BlockTier::let_go_if_idle(Block& block) {
  if (block.wanted_bricks > 0 || block.requested_pieces > 0 || block.pins > 0) return;
  Demand& demand = demands_.at(block.key.level);
  demand.held_bytes -= block.layout.bytes;
  retire_if_idle(demand);
  const bool worth_keeping = std::ranges::any_of(block.bricks, &Brick::nonzero) &&
                             std::ranges::none_of(block.bricks, &Brick::damaged);
  if (worth_keeping) {
    block.level.reset();
    pool_.let_go(block);
    list_idle(block);
  } else {
    erase(block);
  }
}

std::vector<SettledBrick> BlockTier::collect() {
  while (place_most_urgent()) {
  }
  std::vector<SettledBrick> settled;
  for (const NodeKey& key : changed_) {
    if (const auto found = blocks_.find(key); found != blocks_.end()) report(found->second, settled);
  }
  changed_.clear();
  return settled;
}

void BlockTier::report(Block& block, std::vector<SettledBrick>& settled) {
  block.changed = false;
  if (block.unpacking) return;
  const bool filling =
      std::ranges::any_of(block.bricks, [](const Brick& b) { return b.wanted && b.missing_pieces > 0; });
  block.layout.bricks.for_each([&](BrickCoord at) {
    Brick& state = block.bricks[block.layout.bricks.index_of(at)];
    if (!state.wanted || state.reported) return;
    if (!state.error && (state.missing_pieces > 0 || (state.bulk && filling))) return;
    state.reported = true;
    settled.push_back({{block.key.level, NodeId::of_brick(at)},
                       state.error,
                       !state.nonzero,
                       state.range,
                       &block.layout,
                       block.offset});
  });
}

void BlockTier::finish(JobId id, ReadResult result) {
  for (const PastedPiece& pasted : tiles_.finish(id, std::move(result))) {
    Block& block = blocks_.at(pasted.piece.block);
    const BrickBox& bricks = block.layout.bricks;
    const auto for_bricks_touching = [&](const VoxelBox& box, auto change) {
      (block.level->layout.brick().touching(box) & bricks).for_each([&](BrickCoord at) {
        change(block.bricks[bricks.index_of(at)]);
      });
    };
    const auto whole = std::ranges::find(pasted.damage, pasted.tile, &Damage::box);
    if (whole != pasted.damage.end()) {
      for_bricks_touching(pasted.tile, [&](Brick& brick) {
        if (brick.wanted) brick.error = whole->error;
      });
      block.pieces[pasted.piece.index] = PieceState::absent;
    } else {
      for_bricks_touching(pasted.tile, [](Brick& brick) { --brick.missing_pieces; });
      for (const Damage& damage : pasted.damage) {
        for_bricks_touching(damage.box & pasted.tile, [&](Brick& brick) {
          brick.error = damage.error;
          brick.damaged = true;
        });
      }
      for (const PastedBrick& part : pasted.bricks) {
        Brick& brick = block.bricks.at(part.index);
        brick.nonzero = brick.nonzero || part.nonzero;
        brick.range.widen(part.range);
      }
      block.pieces[pasted.piece.index] = PieceState::pasted;
      // A packed copy lacks this piece.
      packed_.drop(block.key);
    }
    --block.requested_pieces;
    mark_changed(block);
    let_go_if_idle(block);
  }
}

TierCounters BlockTier::counters() const {
  return {counters_.hits, counters_.misses, pool_.evictions(), pool_.used_bytes()};
}

std::size_t BlockTier::check_invariants() const {
  std::size_t all_wanted = 0;
  std::size_t all_requested = 0;
  std::map<LevelId, std::uint64_t> held_bytes;
  for (const auto& [key, block] : blocks_) {
    const auto wanted = static_cast<std::size_t>(std::ranges::count_if(block.bricks, &Brick::wanted));
    const auto requested = static_cast<std::size_t>(std::ranges::count(block.pieces, PieceState::requested));
    invariant(wanted == block.wanted_bricks && requested == block.requested_pieces,
              "a block's totals add up");
    invariant(block.held() == (wanted + requested + block.pins > 0) && block.held() == bool(block.level),
              "a block is held while it is wanted or being written");

    all_wanted += wanted;
    all_requested += requested;
    if (!block.level) continue;
    held_bytes[key.level] += block.layout.bytes;
    block.layout.bricks.for_each([&, &current = block](BrickCoord at) {
      std::int64_t missing = 0;
      current.level->layout.tiles_of(current.layout, at).for_each([&](TileCoord tile) {
        missing += current.pieces[current.layout.tiles.index_of(tile)] == PieceState::pasted ? 0 : 1;
      });
      invariant(missing == current.bricks[current.layout.bricks.index_of(at)].missing_pieces,
                "a brick counts the pieces that it lacks");
    });
  }
  for (const auto& [id, demand] : demands_) {
    invariant(demand.held_bytes == held_bytes[id] && demand.queue.size() == demand.unplaced.size(),
              "a level's totals add up");
    for (const auto& [node, unplaced] : demand.unplaced) all_wanted += unplaced.wants.size();
  }
  invariant(blocks_.size() + packed_.check_invariants() == pool_.check_invariants(),
            "every placed extent is a block");
  invariant(all_requested == tiles_.check_invariants(), "every requested piece is with a tile");
  return all_wanted;
}

}  // namespace brickcache
