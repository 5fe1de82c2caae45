#include "cache/policy/tiers/block_tier.h"

#include <algorithm>

namespace brickcache {

// Of the pool: a patient sweep evicts nothing while it has this much under way.
constexpr std::uint64_t kPatientShare = 16;

BlockTier::BlockTier(const MemoryPlan& plan)
    : packed_(&pool_),
      pool_(plan.blocks, [this](Extent& extent) { evicted(extent); }),
      plan_(plan),
      tiles_(plan) {}

Manner BlockTier::Unplaced::manner() const {
  Manner all = wants.begin()->second;
  for (const auto& [brick, each] : wants) all.merge(each);
  return all;
}

BlockTier::Block* BlockTier::find(const NodeKey& key) {
  if (last_found_ == nullptr || last_found_->key != key) {
    const auto found = blocks_.find(key);
    last_found_ = found == blocks_.end() ? nullptr : &found->second;
  }
  return last_found_;
}

BlockTier::Demand& BlockTier::demand_of(const SharedLevel& level) {
  Demand& demand = demands_[level->id];
  demand.level = level;
  return demand;
}

void BlockTier::retire_if_idle(const Demand& demand) {
  if (demand.held_bytes == 0 && demand.unplaced.empty()) demands_.erase(LevelId{demand.level->id});
}

void BlockTier::want(const SharedLevel& level, NodeId brick, const Manner& manner) {
  const NodeKey key{level->id, level->layout.block_of(brick)};
  if (Block* found = find(key)) {
    Block& block = *found;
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
  Unplaced& unplaced = demand.unplaced[key.node];
  if (unplaced.wants.empty()) packed_.touch(key);
  unplaced.key = key;
  unplaced.wants.insert_or_assign(unplaced.wants.end(), brick, manner);
  take_back(unplaced);
  demand.queue.promote(unplaced, manner.urgency);
}

void BlockTier::want_in(Block& block, NodeId brick, const Manner& manner) {
  const BrickCoord at = brick.coord();
  Brick& state = block.bricks[block.layout.bricks.index_of(at)];
  if (!std::exchange(state.wanted, true)) {
    ++(state.missing_pieces == 0 ? counters_.hits : counters_.misses);
    ++block.wanted_bricks;

    if (!std::exchange(state.listed, true)) block.unreported.push_back(brick);
  }
  state.urgency = manner.urgency;
  state.bulk = manner.bulk;
  block.swept = block.swept && manner.sweep;
  block.worth_packing = block.worth_packing || !manner.bulk || manner.stocking;
  if (block.unpacking) return;
  if (state.missing_pieces > 0) request_pieces(block, at);
  mark_changed(block);
}

bool BlockTier::within_share(const Demand& demand, NodeId block) const {
  std::uint64_t held_bytes = 0;
  bool holds_any = false;
  for (const auto& [id, other] : demands_) {
    held_bytes += other.held_bytes;
    holds_any = holds_any || (other.level->file == demand.level->file && other.held_bytes > 0);
  }
  return !holds_any ||
         held_bytes + demand.level->layout.block(block).bytes <= level_share(plan_.blocks.bytes());
}

/// Strictly in order: small blocks that passed a large one could keep it out for ever.
bool BlockTier::place_most_urgent(std::vector<SettledBrick>& settled) {
  Demand* best = nullptr;
  for (auto& [id, demand] : demands_) {
    if (demand.queue.empty() || demand.passed_over ||
        (best != nullptr && best->queue.front_urgency() < demand.queue.front_urgency()))
      continue;
    const NodeKey& key = demand.queue.front().key;
    if (packed_.busy(key)) continue;
    if (within_share(demand, key.node)) {
      best = &demand;
    } else if (!is_stalled(demand) && take_from_stalled(demand.level->layout.block(key.node).bytes)) {
      return true;
    }
  }
  if (best == nullptr) return false;
  Unplaced& unplaced = best->queue.front();
  const Manner manner = unplaced.manner();
  return serve_packed(*best, unplaced, manner, settled) || place(*best, unplaced, manner);
}

/// False if nothing changed, and the block must wait.
bool BlockTier::place(Demand& demand, Unplaced& unplaced, const Manner& manner) {
  const LevelLayout& layout = demand.level->layout;
  const NodeKey key = unplaced.key;
  const BlockLayout shape = layout.block(key.node);
  // A stream over packed blocks is patient too, or it would evict those that it has yet to come to.
  const bool patient = manner.stocking || (manner.bulk && packed_.has(key));
  const std::uint64_t together = packed_.has(key) ? 1 : layout.blocks_filled_together(plan_);
  // So many fit only if they lie edge to edge, with no packed block between them.
  const std::uint64_t cell_bytes = layout.first_block().bytes;
  const bool crowded = together > 1 && together > plan_.blocks.bytes() / 2 / cell_bytes;
  if (!crowded && !make_room(shape.bytes, patient, manner.sweep) && patient) {
    if (packed_.packing() > 0) {
      if (together > 1) gathering_ = key.level;
      return false;
    }
    // Held blocks are no room on its way if they wait for this one: to be derived from, or to be filled.
    demand.passed_over =
        demand.pins == 0 && together == 1 && demand.held_bytes > plan_.blocks.bytes() / kPatientShare;
    if (demand.passed_over) return true;
  }

  Block& block = blocks_[key];
  const bool is_packed = packed_.has(key);
  const BlockContents* copy = is_packed ? packed_.unpack(key, block, manner.sweep) : nullptr;
  const bool placed = is_packed
                          ? copy != nullptr
                          : (crowded && pool_.place_in_cell(block, shape.bytes, cell_bytes, manner.sweep)) ||
                                pool_.place(block, shape.bytes, manner.sweep);
  if (!placed) {
    blocks_.erase(key);
    // With nothing else held, only the packed copy itself can be in the way.
    const bool in_own_way =
        is_packed && packed_.packing() + packed_.sending() == 0 &&
        std::ranges::none_of(demands_, [](const auto& each) { return each.second.held_bytes > 0; });
    if (in_own_way) packed_.drop(key);
    demand.passed_over = !in_own_way && is_stalled(demand);
    return in_own_way || demand.passed_over || take_from_stalled(shape.bytes);
  }
  block.level = demand.level;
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
  for (const auto& [brick, each] : unplaced.wants) want_in(block, brick, each);
  demand.held_bytes += block.layout.bytes;
  forget(unplaced);
  return true;
}

void BlockTier::forget(Unplaced& unplaced) {
  Demand& demand = demands_.at(unplaced.key.level);
  (unplaced.to_send ? to_send_ : demand.queue).remove(unplaced);
  demand.unplaced.erase(NodeId(unplaced.key.node));
  retire_if_idle(demand);
}

void BlockTier::unwant(const Level& level, NodeId brick) {
  const NodeId node = level.layout.block_of(brick);
  Block* found = find({level.id, node});
  if (found == nullptr) {
    Unplaced& unplaced = demands_.at(level.id).unplaced.at(node);
    unplaced.wants.erase(brick);
    if (unplaced.wants.empty()) forget(unplaced);
    return;
  }
  Block& block = *found;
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
  for (const NodeId brick : std::exchange(block.unreported, {}))
    block.bricks[block.layout.bricks.index_of(brick.coord())].listed = false;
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
  std::vector<SettledBrick> settled;
  gathering_.reset();
  for (auto& [id, demand] : demands_) demand.passed_over = false;
  while (place_most_urgent(settled)) {
  }
  for (const NodeKey& key : changed_) {
    if (Block* block = find(key)) report(*block, settled);
  }
  changed_.clear();
  return settled;
}

void BlockTier::report(Block& block, std::vector<SettledBrick>& settled) {
  block.changed = false;
  if (block.unpacking) return;
  const bool filling = block.requested_pieces > 0 && std::ranges::any_of(block.bricks, [](const Brick& b) {
                         return b.wanted && b.missing_pieces > 0;
                       });
  std::erase_if(block.unreported, [&](NodeId brick) {
    Brick& state = block.bricks[block.layout.bricks.index_of(brick.coord())];
    if (state.wanted && !state.error && (state.missing_pieces > 0 || (state.bulk && filling))) return false;
    if (state.wanted)
      settled.push_back(
          {{block.key.level, brick}, state.error, !state.nonzero, state.range, &block.layout, block.offset});
    state.listed = false;
    return true;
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

void BlockTier::for_each_block(const std::function<void(const BlockContents&)>& visit) const {
  for (const auto& [key, block] : blocks_) visit(block);
  packed_.for_each([&](const BlockContents& contents) {
    if (!blocks_.contains(contents.key)) visit(contents);
  });
}

TierCounters BlockTier::counters() const {
  return {counters_.hits, counters_.misses, pool_.evictions(), pool_.used_bytes()};
}

std::size_t BlockTier::check_invariants() const {
  std::size_t all_wanted = 0;
  std::size_t all_requested = 0;
  std::size_t to_send = 0;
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
    std::size_t queued = 0;
    for (const auto& [node, unplaced] : demand.unplaced) {
      invariant(!unplaced.to_send || packed_.find(unplaced.key) != nullptr, "a block to send is packed");
      all_wanted += unplaced.wants.size();
      ++(unplaced.to_send ? to_send : queued);
    }
    invariant(demand.held_bytes == held_bytes[id] && demand.queue.size() == queued,
              "a level's totals add up");
  }
  invariant(to_send == to_send_.size() && (to_send == 0 || sending_allowed_), "the blocks to send add up");
  invariant(blocks_.size() + packed_.check_invariants() == pool_.check_invariants(),
            "every placed extent is a block");
  invariant(all_requested == tiles_.check_invariants(), "every requested piece is with a tile");
  return all_wanted;
}

}  // namespace brickcache
