#include "cache/policy/tiers/tile_tier.h"

#include <algorithm>

#include "proto/byte_size.h"

namespace brickcache {
namespace {

// A job is long enough to hide its round trip, and short enough that an urgent brick soon gets a reader.
constexpr std::uint64_t kMaxJobBytes = 4 * kMiB;
constexpr std::size_t kMaxJobSteps = 32;
constexpr std::size_t kMaxJobShares = 128;  // Their report must fit a message.

// Of an unchunked file, one reader copies this much in the time that another takes to wake and open it.
constexpr std::uint64_t kMinStripJobBytes = kMiB;

}  // namespace

TileTier::TileTier(const MemoryPlan& plan, ExtentPool& pool, Seals& seals, ReaderShares& shares,
                   PackedTier& packed)
    : min_tile_bytes_(plan.min_tile_bytes),
      pool_bytes_(plan.pool.bytes()),
      shares_(shares),
      packed_(packed),
      pool_(pool),
      passage_(plan.passage, seals, [this](Extent& extent) { evicted(extent); }) {}

void TileTier::evicted(Extent& extent) {
  const auto& tile = static_cast<Tile&>(extent);
  if (!tile.wanted()) tiles_.erase(TileKey(tile.key));
}

TileTier::Tile& TileTier::tile_of(const Level& level, const VoxelBox& box) {
  const auto [found, is_new] = tiles_.try_emplace({level.id, box});
  Tile& tile = found->second;
  if (is_new) {
    tile.kind = Extent::Kind::tile;
    tile.key = found->first;
    tile.voxel_bytes = level.layout.bytes_of(box);
    tile.blocks_left = level.layout.blocks_sharing(box);
  }
  return tile;
}

void TileTier::enqueue(const SharedLevel& level, Tile& tile) {
  if (tile.in_job) return;
  LevelQueue& queue = queues_[level->id];
  queue.level = level;
  queue.tiles.put(tile, tile.urgency);
}

void TileTier::dequeue_if_unwanted(Tile& tile) {
  if (tile.wanted() || tile.in_job) return;
  LevelQueue& queue = queues_.at(tile.key.level);
  queue.tiles.remove(tile);
  if (!tile.placed) tiles_.erase(TileKey(tile.key));
  retire_if_idle(queue);
}

void TileTier::want(const SharedLevel& level, const VoxelBox& box, const Share& share, Urgency urgency) {
  Tile& tile = tile_of(*level, box);
  tile.urgency = tile.wanted() ? std::min(tile.urgency, urgency) : urgency;
  tile.waiting.push_back(share);
  if (tile.placed && !tile.held()) tile.home->let_go(tile);
  enqueue(level, tile);
}

void TileTier::promote(LevelId level, const VoxelBox& box, Urgency urgency) {
  Tile& tile = tiles_.at({level, box});
  if (tile.urgency <= urgency) return;
  tile.urgency = urgency;
  if (tile.place) queues_.at(level).tiles.put(tile, urgency);
}

bool TileTier::withdraw(const VoxelBox& box, const NodeKey& block) {
  Tile& tile = tiles_.at({block.level, box});
  if (std::erase_if(tile.waiting, [&](const Share& share) { return share.block == block; }) == 0)
    return false;
  dequeue_if_unwanted(tile);
  return true;
}

void TileTier::join(Waiter& waiter, const SharedLevel& level, const VoxelBox& box, const Manner& manner) {
  Tile& tile = tile_of(*level, box);
  tile.for_reads = true;
  tile.scan = tile.scan && manner.scan;
  if (tile.readable()) {
    ++hits_;
    return lend(waiter, tile);
  }
  tile.urgency = tile.wanted() ? std::min(tile.urgency, manner.urgency) : manner.urgency;
  tile.borrowers.push_back(waiter);
  enqueue(level, tile);
}

void TileTier::lend(Waiter& waiter, Tile& tile) {
  tile.home->hold(tile);
  tile.scanned = tile.scanned && tile.scan;
  ++tile.loans;
  arrivals_.push_back({&waiter, SealChange{tile.offset, tile.home->seal(tile)}, tile.damage});
}

void TileTier::leave(Waiter& waiter, const VoxelBox& box) {
  if (!waiter.is_linked()) return;
  Tile& tile = tiles_.at({waiter.key.level, box});
  tile.borrowers.erase(tile.borrowers.iterator_to(waiter));
  dequeue_if_unwanted(tile);
}

void TileTier::let_go(LevelId level, const VoxelBox& box) {
  Tile& tile = tiles_.at({level, box});
  --tile.loans;
  put_back(tile);
}

void TileTier::touch(const SealChange& place) {
  hits_ += pool_.touch(place.offset, place.seal) || passage_.touch(place.offset, place.seal) ? 1 : 0;
}

void TileTier::dispatch(std::vector<ReadJob>& jobs, std::optional<Urgency> before) {
  for (auto& [id, queue] : queues_) queue.passed_over = false;
  large_job_waits_ = false;
  while (LevelQueue* queue = most_urgent_level()) {
    if (before && *before < queue->tiles.front_urgency()) return;
    if (start_job(*queue, jobs)) continue;
    // A large job may wait for blocks that wait for other tiles. Any other has the room that it waits for
    // kept for it, unless a stalled file may have that.
    const bool large = queue->level->layout.large_job_bytes() > 0;
    if (!large && shares_.stalled_files().empty()) return;
    large_job_waits_ = large_job_waits_ || large;
    queue->passed_over = true;
  }
}

std::uint64_t TileTier::largest_job_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [id, queue] : queues_) bytes = std::max(bytes, queue.level->layout.large_job_bytes());
  return bytes;
}

void TileTier::evict_from_passage(const LevelFilter& chosen) {
  passage_.evict_all([&](const Extent& extent) { return chosen(level_of(extent)); });
}

TileTier::LevelQueue* TileTier::most_urgent_level() {
  LevelQueue* best = nullptr;
  for (auto& [id, queue] : queues_) {
    if (queue.tiles.empty() || queue.passed_over) continue;
    const bool more_urgent = best == nullptr || queue.tiles.front_urgency() < best->tiles.front_urgency();
    if (more_urgent && shares_.allows(queue.level->file, queue.level->layout.heap_chunk_bytes()))
      best = &queue;
  }
  return best;
}

std::uint64_t TileTier::extent_bytes(const Tile& tile, const LevelLayout& layout) const {
  return round_up(std::max(layout.bytes_of(tile.key.box), min_tile_bytes_), kAlignmentBytes);
}

/// 0 if the chunk is to be decoded in a reader's heap. One that would wait there for a stalled file goes into
/// the pool instead, while such jobs leave half of that.
std::uint64_t TileTier::room_in_pool(const LevelLayout& layout) const {
  if (shares_.stalled_files().empty() || shares_.can_decode(layout.heap_chunk_bytes()))
    return layout.large_job_bytes();
  std::uint64_t bytes = layout.pooled_job_bytes();
  for (const auto& [id, job] : jobs_) bytes += job.pooled_bytes;
  return bytes <= pool_bytes_ / 2 ? layout.pooled_job_bytes() : 0;
}

bool TileTier::find_room(Tile& tile, const LevelLayout& layout, std::uint64_t pooled_bytes) {
  const auto place_in = [&](ExtentPool& home, std::uint64_t bytes) {
    tile.home = &home;
    return home.place(tile, bytes, tile.for_reads && tile.scan);
  };
  if (pooled_bytes > 0) return place_in(pool_, pooled_bytes);
  const std::uint64_t bytes = extent_bytes(tile, layout);
  return shares_.can_decode(layout.heap_chunk_bytes()) &&
         ((tile.for_reads && !large_job_waits_ && place_in(pool_, bytes)) || place_in(passage_, bytes));
}

bool TileTier::start_job(LevelQueue& queue, std::vector<ReadJob>& jobs) {
  const LevelLayout& layout = queue.level->layout;
  // A short queue is spread over all readers, so that one cold brick is read in parallel.
  const std::size_t fair_steps = std::max<std::size_t>(queue.tiles.size() / shares_.readers(), 1);
  const std::uint64_t least_bytes = layout.tile() || !queue.tiles.front().for_reads ? 0 : kMinStripJobBytes;
  Job job{queue.level->id, {}};
  std::uint64_t decoding_bytes = 0;
  ReadJob order{{}, queue.level, {}};
  std::uint64_t job_bytes = 0;
  std::size_t shares = 0;
  while (!queue.tiles.empty() && (job.tiles.size() < fair_steps || job_bytes < least_bytes) &&
         job.tiles.size() < kMaxJobSteps && job_bytes < kMaxJobBytes && shares < kMaxJobShares &&
         order.workspace.bytes == 0) {
    Tile& tile = queue.tiles.front();
    if (!job.tiles.empty() && (tile.suspect || job.tiles.front()->suspect)) break;
    const bool decode = !tile.placed;
    // Before it looks for room, which could evict it.
    const std::optional<PackedPlace> packed = decode && !tile.suspect ? packed_.pin(tile.key) : std::nullopt;
    if (decode) {
      const std::uint64_t pooled_bytes = room_in_pool(layout);
      if (!find_room(tile, layout, pooled_bytes)) {
        if (packed) packed_.unpin(tile.key, false);
        break;
      }
      decoded_bytes_ += tile.voxel_bytes;
      job.pooled_bytes = pooled_bytes;
      decoding_bytes = pooled_bytes > 0 ? 0 : layout.heap_chunk_bytes();
      job_bytes += std::max(layout.bytes_of(tile.key.box), layout.heap_chunk_bytes());
      if (const std::uint64_t own_bytes = extent_bytes(tile, layout); pooled_bytes > 0)
        order.workspace = {tile.offset + own_bytes, pooled_bytes - own_bytes};
    }
    tile.home->hold(tile);
    queue.tiles.remove(tile);
    const auto taken = static_cast<std::ptrdiff_t>(std::min(tile.waiting.size(), kMaxJobShares));
    tile.pasting.assign(tile.waiting.begin(), tile.waiting.begin() + taken);
    tile.waiting.erase(tile.waiting.begin(), tile.waiting.begin() + taken);
    tile.in_job = true;
    tile.decoding = decode;
    tile.unpacking = packed.has_value();
    tile.written = !decode || tile.for_reads || tile.wanted() || taken < tile.blocks_left;
    TileStep& step =
        order.steps.emplace_back(TileStep{tile.key.box, tile.offset, decode, {}, tile.written, packed});
    for (const Share& share : tile.pasting) step.blocks.push_back(share.place);
    shares += tile.pasting.size();
    misses_ += decode ? 1 : 0;
    hits_ += tile.pasting.size() + tile.borrowers.size() - (decode ? 1 : 0);
    job.tiles.push_back(&tile);
  }
  if (job.tiles.empty()) return false;
  ++queue.jobs;
  order.id = shares_.begin(queue.level->file, decoding_bytes);
  jobs_.emplace(order.id, std::move(job));
  jobs.push_back(std::move(order));
  return true;
}

std::vector<PastedShare> TileTier::finish(JobId id, ReadResult result) {
  const Job job = std::move(jobs_.extract(id).mapped());
  shares_.end(id);
  LevelQueue& queue = queues_.at(job.level);
  std::vector<PastedShare> pasted;
  for (std::size_t i = 0; i < job.tiles.size(); ++i) {
    Tile& tile = *job.tiles[i];
    if (std::exchange(tile.unpacking, false)) packed_.unpin(tile.key, true);
    tile.home->shrink(tile, extent_bytes(tile, queue.level->layout));
    if (result.crashed && !tile.suspect) {
      // Tried once more on its own, it fails only if it is the cause.
      tile.suspect = true;
      tile.waiting.insert(tile.waiting.end(), tile.pasting.begin(), tile.pasting.end());
      tile.written = false;
    } else {
      finish_step(tile,
                  result.error ? StepResult{{{tile.key.box, result.error}}, {}} : std::move(result.steps[i]),
                  pasted);
    }
    tile.pasting.clear();
    tile.in_job = tile.decoding = false;
    if (tile.wanted()) queue.tiles.put(tile, tile.urgency);
    put_back(tile);
  }
  --queue.jobs;
  retire_if_idle(queue);
  return pasted;
}

void TileTier::finish_step(Tile& tile, StepResult step, std::vector<PastedShare>& pasted) {
  if (tile.decoding) tile.damage.clear();
  tile.damage.insert(tile.damage.end(), step.damage.begin(), step.damage.end());
  step.bricks.resize(tile.pasting.size());
  for (std::size_t i = 0; i < tile.pasting.size(); ++i)
    pasted.push_back({tile.pasting[i], tile.key.box, std::move(step.bricks[i]), tile.damage});
  tile.blocks_left -= std::ssize(tile.pasting);
  if (!tile.written) return;
  const bool zero = step.zero && tile.damage.empty();
  const bool failed = std::ranges::count(tile.damage, tile.key.box, &Damage::box) > 0;
  tile.borrowers.clear_and_dispose([&](Waiter* waiter) {
    zero || failed ? arrivals_.push_back({waiter, std::nullopt, tile.damage}) : lend(*waiter, tile);
  });
  if (!zero) return;
  tile.for_reads = false;
  tile.blocks_left = 0;
}

/// Makes a tile that nobody holds any more evictable, or drops it.
void TileTier::put_back(Tile& tile) {
  if (tile.in_job || tile.loans > 0) return;
  if (tile.written && tile.damage.empty() && (tile.for_reads || tile.wanted() || tile.blocks_left > 0))
    return tile.home->let_go(tile);
  tile.home->free(tile);
  evicted(tile);
}

void TileTier::retire_if_idle(LevelQueue& queue) {
  if (queue.tiles.empty() && queue.jobs == 0) queues_.erase(LevelId{queue.level->id});
}

TileTier::Totals TileTier::check_invariants() const {
  Totals totals;
  std::size_t in_passage = 0;
  std::size_t in_jobs = 0;
  for (const auto& [key, tile] : tiles_) {
    invariant(tile.held() == (tile.in_job || tile.loans > 0),
              "a tile is held while a job or a client has it");
    invariant(bool(tile.place) == (!tile.in_job && tile.wanted()),
              "a tile is queued while it is wanted and no job has it");
    invariant(tile.placed || tile.wanted(), "a tile that is neither cached nor wanted is forgotten");
    invariant(!tile.readable() || tile.borrowers.empty(), "no client waits for a tile that is there");
    invariant(!tile.decoding || tile.seal == 0, "a tile is sealed only when it is whole");
    totals.shares += tile.waiting.size() + tile.pasting.size();
    totals.loans += tile.loans;
    (tile.home == &pool_ ? totals.in_pool : in_passage) += tile.placed ? 1 : 0;
    in_jobs += tile.in_job ? 1 : 0;
  }
  for (const auto& [id, job] : jobs_) in_jobs -= job.tiles.size();
  invariant(in_passage == passage_.check_invariants() && in_jobs == 0, "the tile totals add up");
  return totals;
}

}  // namespace brickcache
