#include "cache/policy/tiers/device_tier.h"

#include <algorithm>

namespace brickcache {
namespace {

// One core decodes a stream about as fast as twenty warps decode theirs, and a load has a start and an end.
constexpr std::uint64_t kStreamsForCore = 40;

// After so many more than were decoded, the file most likely has a kind of stream that only the CPU takes.
constexpr std::int64_t kMaxRefusedTiles = 64;

}  // namespace

DeviceTier::DeviceTier(const MemoryPlan& plan, PackedTier& packed)
    : plan_(plan), packed_(packed), pool_(plan.device_tiles, seals_, [this](Extent& extent) {
        tiles_.erase(TileKey(static_cast<Tile&>(extent).own_key));
      }) {}

bool DeviceTier::pays_for(const Level& level, std::uint64_t bytes, std::size_t cores) const {
  const std::uint64_t least_bytes =
      cores * kStreamsForCore * std::max(level.stream_bytes, plan_.min_stream_bytes);
  return plan_.work_bytes > 0 && std::min(bytes, capacity_bytes()) >= least_bytes &&
         level.refusal_balance < kMaxRefusedTiles && packed_.takes(level) &&
         3 * packed_room_for(level.layout.most_tile_bytes()) <= plan_.work_bytes;
}

bool DeviceTier::claim(TileClaim& claim, std::uint64_t limit_bytes, TileClaim::Inbox& inbox) {
  std::vector<Tile*> own(claim.tiles.size());
  std::uint64_t bytes = held_bytes_;
  for (std::size_t i = 0; i < own.size(); ++i) {
    const auto found = tiles_.find(claim.key(i));
    own[i] = found == tiles_.end() ? nullptr : &found->second;
    if (own[i] == nullptr || own[i]->Extent::is_linked())
      bytes += claim.level->layout.bytes_of(claim.tiles[i].box);
  }
  if (bytes > limit_bytes || !find_room(claim, own)) return false;
  claim.begin(inbox);
  for (std::size_t i = 0; i < own.size(); ++i) {
    Tile& tile = *own[i];
    ++tile.claims;
    if (tile.state == State::ready) {
      claim.arrive(i, tile.placed ? tile.offset : kZeroTile);
    } else if (tile.state == State::failed) {
      claim.refuse();
    } else {
      tile.waits.add(claim, i);
      promote(tile, claim.urgency);
    }
    if (tile.state != State::unclaimed) continue;
    tile.state = State::reading;
    ++reading_;
    packed_.claim(tile, PackedTier::Use::send, read_);
  }
  return true;
}

void DeviceTier::promote(const TileClaim& claim) {
  for (std::size_t i = 0; i < claim.tiles.size(); ++i) promote(tiles_.at(claim.key(i)), claim.urgency);
}

void DeviceTier::promote(Tile& tile, Urgency urgency) {
  if (urgency >= tile.urgency) return;
  tile.urgency = urgency;
  if (tile.state == State::reading) packed_.promote(tile.own_key, urgency);
  if (tile.state == State::queued) queue_.put(tile, urgency);
}

/// Holds the tiles that are there, and fills in the others.
bool DeviceTier::find_room(const TileClaim& claim, std::vector<Tile*>& own) {
  for (Tile* tile : own) {
    if (tile == nullptr || !tile->Extent::is_linked()) continue;
    pool_.hold(*tile);
    held_bytes_ += tile->bytes;
  }
  const LevelLayout& layout = claim.level->layout;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (own[i] != nullptr) continue;
    Tile& tile = *(own[i] = &tiles_[claim.key(i)]);
    tile.kind = Extent::Kind::tile;
    tile.own_key = claim.key(i);
    tile.level = claim.level;
    tile.tiles = {claim.tiles[i]};
    tile.urgency = claim.urgency;
    tile.scan = claim.scan;
    tile.bytes = layout.bytes_of(tile.own_key.box);
    tile.blocks_left = layout.blocks_sharing(tile.own_key.box);
    if (!pool_.place(tile, std::max(tile.bytes, plan_.seal_span_bytes()))) {
      for (Tile* each : own) {
        if (each != nullptr) put_back(*each);
      }
      return false;
    }
    held_bytes_ += tile.bytes;
  }
  return true;
}

void DeviceTier::release(TileClaim& claim, bool served) {
  claim.unlink();
  news_ = true;
  for (std::size_t i = 0; i < claim.tiles.size(); ++i) {
    Tile& tile = tiles_.at(claim.key(i));
    tile.waits.remove(claim);
    --tile.claims;
    tile.blocks_left -= served ? 1 : 0;
    put_back(tile);
  }
}

SealChange DeviceTier::lend(const TileKey& key) {
  Tile& tile = tiles_.at(key);
  ++tile.claims;
  return {plan_.place_of_device_tile(tile.offset), pool_.seal(tile)};
}

void DeviceTier::take_back(const TileKey& key) {
  Tile& tile = tiles_.at(key);
  --tile.claims;
  news_ = true;
  put_back(tile);
}

void DeviceTier::add_seal_changes(std::vector<SealChange>& changes) {
  for (const auto& [offset, seal] : seals_.take_changes())
    changes.push_back({plan_.place_of_device_tile(offset), seal});
}

void DeviceTier::put_back(Tile& tile) {
  if (tile.claims > 0 || tile.state == State::decoding) return;
  if (tile.state == State::reading || tile.state == State::queued) stop_loading(tile);
  held_bytes_ -= tile.placed ? tile.bytes : 0;
  if (tile.state == State::ready && tile.placed && tile.blocks_left > 0) return pool_.let_go(tile);
  pool_.free(tile);
  tiles_.erase(TileKey(tile.own_key));
}

void DeviceTier::stop_loading(Tile& tile) {
  reading_ -= tile.state == State::reading ? 1 : 0;
  queued_work_bytes_ -= tile.state == State::queued ? tile.work_bytes : 0;
  queue_.remove(tile);
  packed_.release(tile, PackedTier::Use::send);
  tile.level.reset();
  tile.state = State::failed;
}

/// Nothing refuses it.
void DeviceTier::settle(Tile& tile, std::optional<std::uint64_t> offset) {
  stop_loading(tile);
  if (offset) tile.state = State::ready;
  if (offset == kZeroTile) {
    pool_.free(tile);
    held_bytes_ -= tile.bytes;
  }
  news_ = news_ || offset == kZeroTile || tile.claims == 0;
  tile.waits.end(offset);
  put_back(tile);
}

TileDecode DeviceTier::decode_of(const Tile& tile) const {
  return {packed_.place_of(tile.own_key), tile.offset, tile.own_key.box.shape()};
}

bool DeviceTier::collect() {
  const bool any = !read_.empty();
  while (!read_.empty()) {
    auto& tile = static_cast<Tile&>(read_.front());
    read_.pop_front();
    if (!tile.refused) tile.work_bytes = decode_of(tile).work_bytes(tile.level->layout.width());
    if (tile.refused || tile.work_bytes > plan_.work_bytes) {
      settle(tile, std::nullopt);
    } else if (tile.tiles[0].offset == kZeroTile) {
      settle(tile, kZeroTile);
    } else {
      --reading_;
      tile.state = State::queued;
      queued_work_bytes_ += tile.work_bytes;
      queue_.put(tile, tile.urgency);
    }
  }
  return any;
}

bool DeviceTier::decoding() const {
  return !std::ranges::all_of(lanes_, &std::vector<Tile*>::empty);
}

void DeviceTier::dispatch(std::vector<DecodeJob>& jobs, bool more_coming) {
  // A job of a few tiles takes as long as one of hundreds. So while more are coming, the other lanes wait.
  const auto is_worth_a_job = [&] {
    return queued_work_bytes_ >= plan_.work_bytes / 8 * 5 || queue_.size() >= kMaxTilesInJob / 2;
  };
  for (std::size_t lane = 0; lane < kDecodeLanes && !queue_.empty(); ++lane) {
    if (!lanes_[lane].empty() || ((reading_ > 0 || more_coming) && decoding() && !is_worth_a_job())) continue;
    DecodeJob& job = jobs.emplace_back(DecodeJob{kLanes + lane, queue_.front().level->layout.width()});
    for (std::uint64_t room = plan_.work_bytes; !queue_.empty() && job.tiles.size() < kMaxTilesInJob;) {
      Tile& tile = queue_.front();
      if (tile.work_bytes > room || tile.level->layout.width() != job.width) break;
      room -= tile.work_bytes;
      queued_work_bytes_ -= tile.work_bytes;
      queue_.remove(tile);
      tile.state = State::decoding;
      counters_.sent_bytes += job.tiles.emplace_back(decode_of(tile)).from.size.bytes;
      lanes_[lane].push_back(&tile);
    }
  }
  packed_.set_device_busy(queued_work_bytes_ >= plan_.work_bytes / 4 * 3);
}

void DeviceTier::finish(std::size_t lane, const DecodeResult& result) {
  const std::vector<Tile*> tiles = std::exchange(lanes_.at(lane - kLanes), {});
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    Tile& tile = *tiles[i];
    const bool decoded = i < result.decoded.size() && result.decoded[i];
    if (!decoded) {
      ++counters_.refused_tiles;
      tile.level->refusal_balance += result.decoded.empty() ? 0 : 1;
    } else if (tile.work_bytes > 0) {
      --tile.level->refusal_balance;
      ++counters_.gpu_tiles;
      counters_.gpu_bytes += tile.bytes;
    }
    settle(tile, decoded ? std::optional(tile.offset) : std::nullopt);
  }
}

void DeviceTier::evict_all(const LevelFilter& chosen) {
  pool_.evict_all(
      [&](const Extent& extent) { return chosen(static_cast<const Tile&>(extent).own_key.level); });
}

std::size_t DeviceTier::check_invariants() const {
  std::size_t claims = 0;
  std::size_t placed = 0;
  std::size_t reading = 0;
  std::uint64_t held_bytes = 0;
  std::uint64_t queued_bytes = 0;
  for (const auto& [key, tile] : tiles_) {
    const bool needed = tile.claims > 0 || tile.state == State::decoding;
    invariant(tile.placed ? tile.held() == needed : needed,
              "a device's tile is held while it is claimed or in a job");
    invariant(needed || tile.state == State::ready, "only whole tiles are kept on the device");
    claims += tile.claims;
    placed += tile.placed ? 1 : 0;
    reading += tile.state == State::reading ? 1 : 0;
    held_bytes += tile.held() ? tile.bytes : 0;
    queued_bytes += tile.place ? tile.work_bytes : 0;
  }
  invariant(held_bytes == held_bytes_ && queued_bytes == queued_work_bytes_ && reading == reading_ &&
                (placed == pool_.check_invariants()),
            "the totals of the device's tiles add up");
  invariant(queue_.empty() || decoding(), "a tile waits only for a lane that is at work");
  return claims;
}

}  // namespace brickcache
