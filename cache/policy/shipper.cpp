#include "cache/policy/shipper.h"

#include <algorithm>

namespace brickcache {
namespace {

// So little is decoded in a moment, and a miss is then served much sooner from a block.
constexpr std::uint64_t kMaxStockedPlainBytes = 256 * kMiB;

constexpr std::size_t kMaxMeasuredBricks = 1024;

}  // namespace

bool Shipper::should_send(const Level& level, const BlockLayout& block, const TileKey& own,
                          const Manner& manner) const {
  // The end of a stream follows the rest, whose tiles it shares.
  const std::uint64_t load_bytes = lines_.contains(level.file) ? UINT64_MAX : manner.batch_bytes;
  // Most of the tiles that are held are not being decoded: they wait for the rest of their cargo, or are
  // shared.
  const std::uint64_t bytes = std::min(load_bytes, device_.capacity_bytes() / 5 * 2);
  const std::uint64_t cargo_bytes =
      static_cast<std::uint64_t>(block.tiles.count()) * level.layout.most_tile_bytes();
  return (level.stream_bytes > 0 || host_.packed.has(own)) && !host_.tiles.knows(own.level, own.box) &&
         cargo_bytes <= device_.capacity_bytes() / 2 &&
         device_.pays_for(level, bytes, host_.shares.readers());
}

/// Plain blocks are for what is small, or is not compressed and fits. They never fill the pool ahead of the
/// rest.
bool Shipper::should_stock(Level& level) const {
  const std::uint64_t bytes =
      static_cast<std::uint64_t>(level.cores().count()) * plan_.slots.slot_bytes(level.layout.width());
  const std::uint64_t used = host_.pool.used_bytes();
  const std::uint64_t quarter = plan_.pool.bytes() / 4;
  const bool plain =
      used <= quarter && bytes <= (level.stream_bytes > 0 ? std::min(kMaxStockedPlainBytes, quarter - used)
                                                          : plan_.pool.bytes() - used);
  const bool packed =
      level.stocked_packed.value_or(!plain && level.cores().count() > 1 && host_.packed.takes(level));
  level.stocked_packed = packed;
  return packed;
}

Shipper::Cargo* Shipper::want(const SharedLevel& level, NodeId brick, const Manner& manner) {
  const bool to_device = plan_.work_bytes > 0 && may_send(manner);
  if (!to_device && !may_stock(manner)) return nullptr;
  const LevelLayout& layout = level->layout;
  const NodeKey key{level->id, layout.block_of(brick)};
  if (key == declined_ || host_.placer.knows(key)) return nullptr;
  const BlockLayout block = layout.block(key.node);
  // The one in the middle, as far as the level has it.
  const TileBox tiles = layout.tiles_of(block, brick.coord());
  const TileKey own{level->id, layout.tile_box(block, TileCoord::per_axis([&](int i) {
                                                 return (tiles.lo[i] + tiles.hi[i] - 1) / 2;
                                               }))};
  const auto found = gathering_.find(key);
  Cargo* cargo = found == gathering_.end() ? nullptr : found->second;
  if (cargo == nullptr) {
    if (block.tiles.count() > kMaxTilesInSet ||
        !(to_device ? should_send(*level, block, own, manner) : should_stock(*level))) {
      declined_ = key;
      return nullptr;
    }
    cargo = gathering_[key] = &cargoes_.emplace_back();
    cargo->self = std::prev(cargoes_.end());
    cargo->block = key;
    cargo->level = level;
    cargo->to_device = to_device;
    cargo->urgency = manner.urgency;
  }
  if (cargo->to_device != to_device) return nullptr;
  ++(host_.packed.has(own) ? counters_.hits : counters_.misses);
  cargo->bricks.push_back(brick);
  cargo->tiles.clear();
  ++cargo->wants;
  cargo->urgency = std::min(cargo->urgency, manner.urgency);
  cargo->scan = cargo->scan && manner.scan;
  (to_device ? lines_[level->file].waiting : to_stock_).put(*cargo, cargo->urgency);
  return cargo;
}

void Shipper::unwant(Cargo& cargo, NodeId brick) {
  std::erase(cargo.bricks, brick);
  --cargo.wants;
  end_if_unwanted(cargo);
}

void Shipper::promote(Cargo& cargo, Urgency urgency) {
  if (!cargo.to_device || urgency >= cargo.urgency) return;
  cargo.urgency = urgency;
  if (cargo.stage == Stage::gathering) lines_.at(cargo.level->file).waiting.put(cargo, urgency);
  if (cargo.stage == Stage::claimed) device_.promote(cargo);
  if (cargo.stage == Stage::to_measure) to_measure_.put(cargo, urgency);
}

void Shipper::end_if_unwanted(Cargo& cargo) {
  if (cargo.wants > 0 || cargo.stage == Stage::measuring) return;
  const bool claimed = cargo.stage != Stage::gathering;
  if (!claimed) gathering_.erase(cargo.block);
  if (cargo.to_device) {
    Line& line = lines_.at(cargo.level->file);
    (claimed ? to_measure_ : line.waiting).remove(cargo);
    if (claimed) device_.release(cargo, cargo.stage == Stage::ready);
    line.under_way -= claimed ? 1 : 0;
    if (line.waiting.empty() && line.under_way == 0) lines_.erase(cargo.level->file);
  } else if (claimed) {
    host_.packed.release(cargo, PackedTier::Use::stock);
  } else {
    to_stock_.remove(cargo);
  }
  cargoes_.erase(cargo.self);
}

/// Those that its bricks touch.
void Shipper::list_tiles(Cargo& cargo) {
  if (!cargo.tiles.empty()) return;
  const LevelLayout& layout = cargo.level->layout;
  const BlockLayout block = layout.block(cargo.block.node);
  cargo.set = std::make_shared<TileSet>(
      TileSet{cargo.level->type, block.tile_grid, layout.tile_bounds(block), block.tiles, {}});
  std::vector<std::uint64_t>& offsets = cargo.set->offsets;
  const bool whole = std::ssize(cargo.bricks) == block.bricks.count();
  offsets.resize(static_cast<std::size_t>(block.tiles.count()), whole ? 0 : kZeroTile);
  for (const NodeId brick : std::span(cargo.bricks).first(whole ? 0 : cargo.bricks.size()))
    layout.tiles_of(block, brick.coord()).for_each([&](TileCoord at) {
      offsets[block.tiles.index_of(at)] = 0;
    });
  block.tiles.for_each([&](TileCoord at) {
    if (offsets[block.tiles.index_of(at)] == 0) cargo.tiles.push_back({layout.tile_box(block, at)});
  });
}

/// The file with the fewest under way goes first. A quarter of the room is left for the tiles that later
/// blocks share, and for other files.
void Shipper::set_out(std::vector<NodeKey>& refused) {
  const bool news = device_.take_news();
  for (auto& [file, line] : lines_) line.blocked = line.blocked && !news;
  for (;;) {
    Line* next = nullptr;
    for (auto& [file, line] : lines_) {
      if (!line.waiting.empty() && !line.blocked && (next == nullptr || line.under_way < next->under_way))
        next = &line;
    }
    if (next == nullptr) return;
    Cargo& cargo = next->waiting.front();
    list_tiles(cargo);
    if (device_.claim(cargo, device_.capacity_bytes() / 4 * (next->under_way == 0 ? 4 : 3), arrived_)) {
      next->waiting.remove(cargo);
      ++next->under_way;
      cargo.stage = Stage::claimed;
      gathering_.erase(cargo.block);
      continue;
    }
    next->blocked = next->under_way > 0;
    if (next->blocked) continue;
    // It ends as its bricks are given up, and the next is tried in the next round.
    return refuse(cargo, refused);
  }
}

void Shipper::refuse(Cargo& cargo, std::vector<NodeKey>& refused) {
  for (const NodeId brick : std::exchange(cargo.bricks, {})) refused.push_back({cargo.block.level, brick});
}

/// Bricks whose tiles are all zero need not be measured.
void Shipper::take_in(Cargo& cargo, std::vector<SettledBrick>& settled) {
  TileSet& set = *cargo.set;
  const TileClaim::Tile* tile = cargo.tiles.data();
  for (std::uint64_t& offset : set.offsets) offset = offset == kZeroTile ? kZeroTile : tile++->offset;
  const bool any_zero = std::ranges::count(cargo.tiles, kZeroTile, &TileClaim::Tile::offset) > 0;
  std::erase_if(cargo.bricks, [&](NodeId brick) {
    bool zero = any_zero;
    if (any_zero)
      set.touching(plan_.brick.extent(brick.coord())).for_each([&](TileCoord at) {
        zero = zero && set.offsets[set.tiles.index_of(at)] == kZeroTile;
      });
    if (zero || !cargo.to_device)
      settled.push_back(
          {{cargo.block.level, brick}, nullptr, zero, zero ? ValueRange{0, 0} : ValueRange::all()});
    return zero || !cargo.to_device;
  });
  cargo.stage = cargo.bricks.empty() ? Stage::ready : Stage::to_measure;
  if (!cargo.bricks.empty()) to_measure_.put(cargo, cargo.urgency);
}

void Shipper::take_measures(const std::vector<BrickValues>& values, std::vector<SettledBrick>& settled,
                            std::vector<NodeKey>& refused) {
  std::size_t next = 0;
  for (Cargo* cargo : std::exchange(measuring_, {})) {
    if (values.empty()) refuse(*cargo, refused);
    // Those that were given up meanwhile are missing from the same order.
    auto wanted = cargo->bricks.begin();
    for (const NodeId brick : cargo->measured) {
      if (wanted != cargo->bricks.end() && *wanted == brick)
        settled.push_back(
            {{cargo->block.level, *wanted++}, nullptr, !values[next].nonzero, values[next].range});
      ++next;
    }
    cargo->bricks.clear();
    cargo->stage = Stage::ready;
    end_if_unwanted(*cargo);
  }
}

bool Shipper::collect(std::vector<SettledBrick>& settled, std::vector<NodeKey>& refused) {
  declined_.reset();
  const bool measured = measures_.has_value();
  if (const auto result = std::exchange(measures_, std::nullopt))
    take_measures(result->values, settled, refused);
  while (!to_stock_.empty()) {
    Cargo& cargo = to_stock_.front();
    to_stock_.remove(cargo);
    gathering_.erase(cargo.block);
    list_tiles(cargo);
    cargo.stage = Stage::claimed;
    host_.packed.claim(cargo, PackedTier::Use::stock, arrived_);
  }
  set_out(refused);
  const bool read = device_.collect();
  while (!arrived_.empty()) {
    auto& cargo = static_cast<Cargo&>(arrived_.front());
    arrived_.pop_front();
    cargo.refused ? refuse(cargo, refused) : take_in(cargo, settled);
  }
  return measured || read;
}

void Shipper::dispatch(std::vector<DecodeJob>& jobs, bool more_coming) {
  device_.dispatch(jobs, more_coming);
  if (!measuring_.empty() || to_measure_.empty()) return;
  DecodeJob& job = jobs.emplace_back(DecodeJob{kMeasuringLane});
  const VoxelType type = to_measure_.front().level->type;
  while (!to_measure_.empty() && to_measure_.front().level->type == type &&
         job.bricks.size() < kMaxMeasuredBricks) {
    Cargo& cargo = *measuring_.emplace_back(&to_measure_.front());
    to_measure_.remove(cargo);
    cargo.stage = Stage::measuring;
    cargo.measured = cargo.bricks;
    for (const NodeId brick : cargo.bricks)
      job.bricks.push_back({cargo.set, plan_.brick.extent(brick.coord())});
  }
}

void Shipper::finish(std::size_t lane, const DecodeResult& result) {
  if (lane == kMeasuringLane) {
    measures_ = result;
  } else {
    device_.finish(lane, result);
  }
}

std::pair<std::size_t, std::size_t> Shipper::check_invariants() const {
  std::size_t wants = 0;
  std::size_t tiles = 0;
  std::size_t under_way = 0;
  for (const Cargo& cargo : cargoes_) {
    invariant(cargo.wants > 0 || cargo.stage == Stage::measuring, "a cargo that nobody wants ends");
    wants += cargo.wants;
    if (!cargo.to_device || cargo.stage == Stage::gathering) continue;
    tiles += cargo.tiles.size();
    ++under_way;
  }
  for (const auto& [file, line] : lines_) {
    invariant(line.under_way > 0, "a cargo waits only behind others of its file");
    under_way -= line.under_way;
  }
  invariant(under_way == 0 && to_stock_.empty(), "the cargoes add up");
  return {wants, tiles};
}

}  // namespace brickcache
