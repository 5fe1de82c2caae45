#include "cache/policy/tiers/packed_tier.h"

#include <algorithm>

namespace brickcache {
namespace {

// A job that only copies takes about a millisecond for so much, and one that decodes a few.
constexpr std::uint64_t kMaxPackedJobBytes = 8 * kMiB;
constexpr std::uint64_t kMaxPlainJobBytes = 2 * kMiB;
constexpr std::size_t kMaxPackedJobTiles = 64;

// A gap that is too small for one more tile is lost, so large tiles get room for several at once.
constexpr std::size_t kMinStockedJobTiles = 8;

constexpr std::uint64_t kPackedRecordBytes = 512;  // With its nodes in the indices.

/// A bad file may have misled the reader.
bool is_possible(const PackedSize& size, std::uint64_t voxel_bytes, std::uint64_t room_bytes) {
  if (size.plain()) return size.zero() || size.bytes == voxel_bytes;
  return size.bytes <= room_bytes && size.streams <= size.bytes / sizeof(StreamRecord) &&
         size.decoded_bytes <= kMaxDecodedShare * room_bytes;
}

}  // namespace

bool PackedTier::takes(const Level& level) const {
  const LevelLayout& layout = level.layout;
  return !level.derived && layout.large_job_bytes() == 0 &&
         layout.most_tile_bytes() <= std::min(kMaxPackedTileBytes, plan_.pool.bytes() / 16);
}

bool PackedTier::has(const TileKey& key) const {
  const auto found = tiles_.find(key);
  return found != tiles_.end() && found->second.placed;
}

PackedPlace PackedTier::place_of(const TileKey& key) const {
  return tiles_.at(key).packed();
}

void PackedTier::claim(TileClaim& claim, Use use, TileClaim::Inbox& inbox) {
  claim.begin(inbox);
  stocking_ += use == Use::stock ? claim.tiles.size() : 0;
  for (std::size_t i = 0; i < claim.tiles.size(); ++i) {
    Tile& tile = tiles_[claim.key(i)];
    tile.kind = Extent::Kind::packed_tile;
    tile.key = claim.key(i);
    tile.stocked = tile.stocked || use == Use::stock;
    tile.scan = tile.scan && claim.scan;
    if (use == Use::send) hold(tile);
    if (tile.placed) {
      claim.arrive(i, tile.size.zero() ? kZeroTile : tile.offset);
      put_back(tile);
      continue;
    }
    tile.waits.add(claim, i);
    if (tile.in_job) continue;
    LevelQueue& queue = queues_[tile.key.level];
    queue.level = claim.level;
    queue.tiles.promote(tile, claim.urgency);
  }
}

void PackedTier::release(TileClaim& claim, Use use) {
  claim.unlink();
  stocking_ -= use == Use::stock ? claim.tiles.size() : 0;
  for (std::size_t i = 0; i < claim.tiles.size() && (use == Use::send || claim.missing > 0); ++i) {
    const auto found = tiles_.find(claim.key(i));
    if (found == tiles_.end()) continue;
    Tile& tile = found->second;
    tile.waits.remove(claim);
    if (use == Use::send) drop_hold(tile);
    if (tile.place && tile.waits.empty()) queues_.at(tile.key.level).tiles.remove(tile);
    put_back(tile);
  }
  retire_if_idle(claim.level->id);
}

void PackedTier::promote(const TileKey& key, Urgency urgency) {
  if (Tile& tile = tiles_.at(key); tile.place) queues_.at(key.level).tiles.promote(tile, urgency);
}

std::optional<PackedPlace> PackedTier::pin(const TileKey& key) {
  const auto found = tiles_.find(key);
  if (found == tiles_.end() || !found->second.placed) return std::nullopt;
  hold(found->second);
  return found->second.packed();
}

void PackedTier::unpin(const TileKey& key, bool unpacked) {
  Tile& tile = tiles_.at(key);
  counters_.unpacks += unpacked ? 1 : 0;
  drop_hold(tile);
  put_back(tile);
}

void PackedTier::hold(Tile& tile) {
  if (tile.holds++ > 0 || !tile.placed) return;
  held_bytes_ += tile.packed().extent_bytes();
  tile.streamed.unlink();
  pool_.hold(tile);
}

void PackedTier::drop_hold(Tile& tile) {
  if (--tile.holds == 0 && tile.placed) held_bytes_ -= tile.packed().extent_bytes();
}

/// Makes a tile that nobody holds the last to be evicted, or drops it. A plain one is not worth its room.
void PackedTier::put_back(Tile& tile) {
  if (tile.holds > 0 || tile.in_job || !tile.waits.empty()) return;
  if (!tile.placed || (!tile.stocked && tile.size.plain() && !tile.size.zero())) return erase(tile);
  pool_.hold(tile);
  tile.scanned = tile.scan;
  pool_.let_go(tile);
  tile.streamed.unlink();
  if (!tile.stocked) streamed_.push_back(tile);
}

void PackedTier::erase(Tile& tile) {
  if (tile.voxel_bytes > 0) {
    --counters_.tiles;
    counters_.used_bytes -= tile.packed().extent_bytes();
    counters_.voxel_bytes -= tile.voxel_bytes;
  }
  pool_.free(tile);
  tiles_.erase(TileKey(tile.key));
}

void PackedTier::retire_if_idle(LevelId level) {
  const auto queue = queues_.find(level);
  if (queue != queues_.end() && queue->second.tiles.empty() && queue->second.jobs == 0) queues_.erase(queue);
}

PackedTier::LevelQueue* PackedTier::most_urgent_level() {
  LevelQueue* best = nullptr;
  for (auto& [id, queue] : queues_) {
    if (queue.tiles.empty() || queue.passed_over) continue;
    const bool more_urgent = best == nullptr || queue.tiles.front_urgency() < best->tiles.front_urgency();
    const std::uint64_t chunk_bytes = queue.level->layout.heap_chunk_bytes();
    if (more_urgent && shares_.allows(queue.level->file, chunk_bytes) &&
        (shares_.can_decode(chunk_bytes) || !shares_.stalled_files().empty()))
      best = &queue;
  }
  return best;
}

std::optional<Urgency> PackedTier::next_urgency() {
  const LevelQueue* queue = most_urgent_level();
  return queue != nullptr ? std::optional(queue->tiles.front_urgency()) : std::nullopt;
}

bool PackedTier::dispatch(std::vector<ReadJob>& jobs) {
  bool refused = false;
  while (LevelQueue* queue = most_urgent_level()) {
    if (start_job(*queue, jobs)) continue;
    queue->passed_over = true;
    if (queue->jobs > 0 || (held_bytes_ > 0 && shares_.stalled_files().empty())) continue;
    Tile& tile = queue->tiles.front();
    queue->tiles.remove(tile);
    tile.waits.end(std::nullopt);
    put_back(tile);
    retire_if_idle(queue->level->id);
    refused = true;
  }
  for (auto& [id, queue] : queues_) queue.passed_over = false;
  return refused;
}

/// For how many of the next tiles to find room. Gaps that earlier jobs have left come first.
std::size_t PackedTier::tiles_with_room(const LevelQueue& queue, std::size_t count,
                                        std::uint64_t share_bytes) {
  const auto fitting = [&](std::size_t least, const auto& has_gap) {
    std::size_t fit = count;
    while (fit >= least && !has_gap(fit * share_bytes)) fit /= 2;
    return fit >= least ? fit : 0;
  };
  const auto before = [&](std::uint64_t end) {
    return [this, end](std::uint64_t bytes) { return pool_.has_gap_before(end, bytes); };
  };
  if (!queue.tiles.front().stocked && !ready_.is_whole_pool()) {
    const auto is_ready = [&](std::uint64_t bytes) { return ready_.has_gap(bytes); };
    if (const std::size_t fit = fitting((count + 3) / 4, is_ready)) return fit;
    ready_.make_gap(count * share_bytes, [&]() -> std::uint64_t {
      if (streamed_.empty()) return 0;
      const std::uint64_t bytes = streamed_.front().packed().extent_bytes();
      erase(streamed_.front());
      return bytes;
    });
    const std::size_t fit = fitting(1, is_ready);
    if (fit > 0 || (held_bytes_ >= plan_.pool.segment_bytes / 4 && shares_.stalled_files().empty()))
      return fit;
  }
  for (const std::uint64_t end : {pool_.high_water_bytes(), plan_.pool.bytes()}) {
    if (const std::size_t fit = fitting(1, before(end))) return fit;
  }
  return count;
}

bool PackedTier::start_job(LevelQueue& queue, std::vector<ReadJob>& jobs) {
  const LevelLayout& layout = queue.level->layout;
  if (!shares_.can_decode(layout.heap_chunk_bytes())) return false;
  const Tile& first = queue.tiles.front();
  // Tiles that wait for the device leave half of the pool to others.
  if (!first.stocked && held_bytes_ > plan_.pool.bytes() / 2) return false;
  auto job = std::make_unique<Job>();
  job->level = queue.level->id;
  job->room.kind = Extent::Kind::packed_tile;
  job->share_bytes = packed_room_for(layout.most_tile_bytes());
  const std::uint64_t job_bytes =
      std::min(std::max(device_busy_ ? kMaxPlainJobBytes : kMaxPackedJobBytes,
                        first.stocked ? kMinStockedJobTiles * job->share_bytes : 0),
               plan_.pool.bytes() / 4 / shares_.readers());
  // A short queue is spread over all readers.
  std::size_t count = std::clamp<std::size_t>(
      std::min(queue.tiles.size() / shares_.readers(), job_bytes / job->share_bytes), 1, kMaxPackedJobTiles);
  count = tiles_with_room(queue, count, job->share_bytes);

  while (count > 0 && !pool_.place(job->room, count * job->share_bytes, first.scan,
                                   count > 1 ? ExtentPool::kGlance : SIZE_MAX))
    count /= 2;
  if (count == 0) return false;
  const PackAs form = first.stocked ? PackAs::smallest : device_busy_ ? PackAs::plain : PackAs::stored;
  ReadJob order{shares_.begin(queue.level->file, layout.heap_chunk_bytes()),
                queue.level,
                {},
                {job->room.offset, count * job->share_bytes},
                form};
  job->as_stored = queue.level->stream_bytes > 0;
  while (job->tiles.size() < count) {
    Tile& tile = *job->tiles.emplace_back(&queue.tiles.front());
    queue.tiles.remove(tile);
    tile.in_job = true;
    order.steps.push_back({tile.key.box, 0, true, {}});
  }
  ++queue.jobs;
  jobs_.emplace(order.id, std::move(job));
  jobs.push_back(std::move(order));
  return true;
}

void PackedTier::finish(JobId id, const ReadResult& result) {
  const std::unique_ptr<Job> job = std::move(jobs_.extract(id).mapped());
  shares_.end(id);
  LevelQueue& queue = queues_.at(job->level);
  bool believed = !result.error;
  for (std::size_t i = 0; i < job->tiles.size(); ++i) {
    Tile& tile = *job->tiles[i];
    const std::uint64_t voxel_bytes = queue.level->layout.bytes_of(tile.key.box);
    const std::optional<PackedSize> size = believed ? result.steps[i].packed : std::nullopt;
    believed = believed && (!size || is_possible(*size, voxel_bytes, job->share_bytes));
    tile.in_job = false;
    if (believed && size) {
      tile.size = *size;
      tile.voxel_bytes = voxel_bytes;
      take_in(tile, *job);
    } else {
      tile.waits.end(std::nullopt);
    }
    put_back(tile);
  }
  pool_.free(job->room);
  --queue.jobs;
  retire_if_idle(job->level);
  const auto is_packed = [](const Extent& extent) { return extent.kind == Extent::Kind::packed_tile; };
  while (counters_.tiles * kPackedRecordBytes > plan_.packed_record_bytes && pool_.evict_first(is_packed)) {
  }
}

void PackedTier::take_in(Tile& tile, Job& job) {
  const std::uint64_t bytes = tile.packed().extent_bytes();
  pool_.split(job.room, tile, bytes);
  held_bytes_ += tile.holds > 0 ? bytes : 0;
  ++counters_.tiles;
  ++counters_.packs;
  counters_.used_bytes += bytes;
  counters_.voxel_bytes += tile.voxel_bytes;
  if (tile.size.plain() || !job.as_stored) {
    ++counters_.decodes;
    counters_.decoded_bytes += tile.voxel_bytes;
  }
  tile.waits.end(tile.size.zero() ? kZeroTile : tile.offset);
}

std::size_t PackedTier::check_invariants() const {
  std::size_t placed = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t held_bytes = 0;
  for (const auto& [key, tile] : tiles_) {
    invariant(tile.held() == (tile.placed && tile.holds > 0), "a packed tile is held while it is needed");
    invariant(bool(tile.place) == (!tile.in_job && !tile.waits.empty()),
              "a packed tile is queued while it is waited for");
    invariant(tile.placed ? tile.waits.empty() : tile.place || tile.in_job || tile.holds > 0,
              "a packed tile is there, on its way, or refused to a claim that has yet to be released");
    if (!tile.placed) continue;
    ++placed;
    used_bytes += tile.packed().extent_bytes();
    held_bytes += tile.holds > 0 ? tile.packed().extent_bytes() : 0;
  }
  invariant(placed == counters_.tiles && used_bytes == counters_.used_bytes && held_bytes == held_bytes_,
            "the packed totals add up");
  return placed + jobs_.size();
}

}  // namespace brickcache
