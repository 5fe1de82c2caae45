#include "cache/policy/tiers/block_tier.h"

#include <algorithm>

namespace brickcache {

BlockTier::Block* BlockTier::find(const NodeKey& key) {
  if (last_found_ == nullptr || last_found_->key != key) {
    const auto found = blocks_.find(key);
    last_found_ = found == blocks_.end() ? nullptr : &found->second;
  }
  return last_found_;
}

const BlockContents* BlockTier::contents_of(const NodeKey& key) const {
  const auto found = blocks_.find(key);
  return found == blocks_.end() ? nullptr : &found->second;
}

BlockTier::Block& BlockTier::add(const NodeKey& key) {
  Block& block = blocks_[key];
  block.key = key;
  return block;
}

void BlockTier::erase(Block& block) {
  last_found_ = nullptr;
  unlist_idle(block);
  pool_.free(block);
  blocks_.erase(NodeKey(block.key));
}

void BlockTier::hold(Block& block, const SharedLevel& level) {
  block.level = level;
  unlist_idle(block);
  pool_.hold(block);
  Holding& holding = holdings_[level->id];
  holding.level = level;
  holding.bytes += block.layout.bytes;
}

void BlockTier::end_hold(Block& block) {
  std::uint64_t& held_bytes = holdings_.at(block.key.level).bytes;
  held_bytes -= block.layout.bytes;
  if (held_bytes == 0) holdings_.erase(block.key.level);
  block.level.reset();
}

void BlockTier::start(Block& block, const SharedLevel& level, const BrickWants& wants) {
  const BlockLayout& shape = block.layout = level->layout.block(block.key.node);
  block.width = level->layout.width();
  block.shares.resize(static_cast<std::size_t>(shape.tiles.count()));
  block.bricks.reserve(static_cast<std::size_t>(shape.bricks.count()));
  shape.bricks.for_each([&](BrickCoord at) {
    block.bricks.emplace_back().missing_shares = level->layout.tiles_of(shape, at).count();
  });
  hold(block, level);
  for (const auto& [brick, manner] : wants) want_in(block, brick, manner);
}

bool BlockTier::want(const SharedLevel& level, NodeId brick, const Manner& manner) {
  Block* block = find({level->id, level->layout.block_of(brick)});
  if (block == nullptr) return false;
  if (!block->level) hold(*block, level);
  want_in(*block, brick, manner);
  return true;
}

void BlockTier::want_in(Block& block, NodeId brick, const Manner& manner) {
  const BrickCoord at = brick.coord();
  Brick& state = block.bricks[block.layout.bricks.index_of(at)];
  if (!std::exchange(state.wanted, true)) {
    ++(state.missing_shares == 0 ? counters_.hits : counters_.misses);
    ++block.wanted_bricks;

    if (!std::exchange(state.listed, true)) block.unreported.push_back(brick);
  }
  state.urgency = manner.urgency;
  state.bulk = manner.bulk;
  block.scanned = block.scanned && manner.scan;
  block.streamed = block.streamed && manner.bulk && manner.for_slot;
  block.promoted = block.promoted && manner.promotion;
  if (state.missing_shares > 0) request_shares(block, at);
  mark_changed(block);
}

bool BlockTier::unwant(const Level& level, NodeId brick) {
  Block* found = find({level.id, level.layout.block_of(brick)});
  if (found == nullptr) return false;
  Block& block = *found;
  Brick& state = block.bricks[block.layout.bricks.index_of(brick.coord())];
  invariant(state.wanted, "only a wanted brick is given up");
  state.wanted = false;
  if (!state.damaged) state.error.reset();
  if (--block.wanted_bricks > 0) {
    // Bulk bricks may have been waiting for this one.
    if (state.missing_shares > 0) mark_changed(block);
    return true;
  }
  withdraw_shares(block);
  let_go_if_idle(block);
  return true;
}

void BlockTier::pin(const Level& level, NodeId brick) {
  ++blocks_.at({level.id, level.layout.block_of(brick)}).pins;
  ++holdings_.at(level.id).pins;
}

void BlockTier::unpin(const Level& level, NodeId brick) {
  Block& block = blocks_.at({level.id, level.layout.block_of(brick)});
  --block.pins;
  --holdings_.at(level.id).pins;
  let_go_if_idle(block);
}

std::uint64_t BlockTier::seal(const Level& level, NodeId brick) {
  return pool_.seal(blocks_.at({level.id, level.layout.block_of(brick)}));
}

void BlockTier::request_shares(Block& block, BrickCoord brick) {
  const Brick& state = block.bricks[block.layout.bricks.index_of(brick)];
  if (state.missing_shares == 0) return;
  const LevelLayout& layout = block.level->layout;
  layout.tiles_of(block.layout, brick).for_each([&](TileCoord tile) {
    const std::size_t index = block.layout.tiles.index_of(tile);
    const VoxelBox box = layout.tile_box(block.layout, tile);
    if (block.shares[index] == ShareState::requested) {
      tiles_.promote(block.key.level, box, state.urgency);
    } else if (block.shares[index] == ShareState::absent) {
      block.shares[index] = ShareState::requested;
      ++block.requested_shares;
      tiles_.want(block.level, box, {block.key, index, {block.offset, block.layout.box}}, state.urgency);
    }
  });
}

void BlockTier::withdraw_shares(Block& block) {
  if (block.requested_shares == 0) return;
  block.layout.tiles.for_each([&](TileCoord tile) {
    ShareState& share = block.shares[block.layout.tiles.index_of(tile)];
    if (share == ShareState::requested &&
        tiles_.withdraw(block.level->layout.tile_box(block.layout, tile), block.key)) {
      share = ShareState::absent;
      --block.requested_shares;
    }
  });
}

void BlockTier::mark_changed(Block& block) {
  if (!std::exchange(block.changed, true)) changed_.push_back(block.key);
}

void BlockTier::let_go_if_idle(Block& block) {
  if (block.wanted_bricks > 0 || block.requested_shares > 0 || block.pins > 0) return;
  for (const NodeId brick : std::exchange(block.unreported, {}))
    block.bricks[block.layout.bricks.index_of(brick.coord())].listed = false;
  end_hold(block);
  const bool worth_keeping = !block.promoted && std::ranges::any_of(block.bricks, &Brick::nonzero) &&
                             std::ranges::none_of(block.bricks, &Brick::damaged);
  if (worth_keeping) {
    pool_.let_go(block);
    if (block.streamed) block.idle_place = streamed_.insert(streamed_.end(), &block);
  } else {
    erase(block);
  }
}

void BlockTier::unlist_idle(Block& block) {
  if (const auto place = std::exchange(block.idle_place, std::nullopt)) streamed_.erase(*place);
}

std::uint64_t BlockTier::erase_streamed(bool for_scan) {
  const auto found =
      std::ranges::find_if(streamed_, [&](const Block* each) { return !pool_.spared(*each, for_scan); });
  if (found == streamed_.end()) return 0;
  const std::uint64_t bytes = (*found)->layout.bytes;
  erase(**found);
  return bytes;
}

bool BlockTier::can_give_way(const Block& block) const {
  if (!block.level || !tiles_.shares().stalled_files().contains(block.level->file)) return false;
  bool needs_place = block.pins > 0 || std::ranges::any_of(block.bricks, [](const Brick& brick) {
                       return brick.wanted && (!brick.listed || brick.error);
                     });
  block.layout.tiles.for_each([&](TileCoord tile) {
    needs_place = needs_place ||
                  (block.shares[block.layout.tiles.index_of(tile)] == ShareState::requested &&
                   tiles_.is_with_reader(block.key.level, block.level->layout.tile_box(block.layout, tile)));
  });
  return !needs_place;
}

std::pair<SharedLevel, BrickWants> BlockTier::give_way() {
  const auto found =
      std::ranges::find_if(blocks_, [&](const auto& each) { return can_give_way(each.second); });
  if (found == blocks_.end()) return {};
  Block& block = found->second;
  std::pair<SharedLevel, BrickWants> wants{block.level, {}};
  for (const NodeId brick : block.unreported) {
    const Brick& state = block.bricks[block.layout.bricks.index_of(brick.coord())];
    if (state.wanted)
      wants.second.emplace(brick,
                           Manner{state.urgency, state.bulk, block.scanned, false, false, block.promoted});
  }
  withdraw_shares(block);
  end_hold(block);
  erase(block);
  return wants;
}

void BlockTier::collect(std::vector<SettledBrick>& settled) {
  for (const NodeKey& key : changed_) {
    if (Block* block = find(key)) report(*block, settled);
  }
  changed_.clear();
}

void BlockTier::report(Block& block, std::vector<SettledBrick>& settled) {
  block.changed = false;
  const bool filling = block.requested_shares > 0 && std::ranges::any_of(block.bricks, [](const Brick& b) {
                         return b.wanted && b.missing_shares > 0;
                       });
  std::erase_if(block.unreported, [&](NodeId brick) {
    Brick& state = block.bricks[block.layout.bricks.index_of(brick.coord())];
    if (state.wanted && !state.error && (state.missing_shares > 0 || (state.bulk && filling))) return false;
    if (state.wanted)
      settled.push_back(
          {{block.key.level, brick}, state.error, !state.nonzero, state.range, &block.layout, block.offset});
    state.listed = false;
    return true;
  });
}

void BlockTier::take_in(const PastedShare& pasted) {
  Block& block = blocks_.at(pasted.share.block);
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
    block.shares[pasted.share.index] = ShareState::absent;
  } else {
    for_bricks_touching(pasted.tile, [](Brick& brick) { --brick.missing_shares; });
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
    block.shares[pasted.share.index] = ShareState::pasted;
  }
  --block.requested_shares;
  mark_changed(block);
  let_go_if_idle(block);
}

std::pair<std::size_t, std::size_t> BlockTier::check_invariants() const {
  std::size_t all_wanted = 0;
  std::size_t all_requested = 0;
  std::map<LevelId, std::uint64_t> held_bytes;
  for (const auto& [key, block] : blocks_) {
    const auto wanted = static_cast<std::size_t>(std::ranges::count_if(block.bricks, &Brick::wanted));
    const auto requested = static_cast<std::size_t>(std::ranges::count(block.shares, ShareState::requested));
    invariant(wanted == block.wanted_bricks && requested == block.requested_shares,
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
        missing += current.shares[current.layout.tiles.index_of(tile)] == ShareState::pasted ? 0 : 1;
      });
      invariant(missing == current.bricks[current.layout.bricks.index_of(at)].missing_shares,
                "a brick counts the shares that it lacks");
    });
  }
  invariant(held_bytes.size() == holdings_.size() &&
                std::ranges::all_of(
                    holdings_, [&](const auto& each) { return each.second.bytes == held_bytes[each.first]; }),
            "a level's totals add up");
  return {all_wanted, all_requested};
}

}  // namespace brickcache
