#include "cache/policy/tiers/tile_tier.h"

#include <algorithm>

#include "proto/byte_size.h"

namespace brickcache {
namespace {

// A job is long enough to hide its round trip, and short enough that an urgent brick soon gets a reader.
constexpr std::uint64_t kMaxJobBytes = 4 * kMiB;
constexpr std::size_t kMaxJobSteps = 32;
constexpr std::size_t kMaxJobPieces = 128;  // Their report must fit a message.

}  // namespace

std::size_t TileTier::KeyHash::operator()(const Key& key) const noexcept {
  auto hash = static_cast<std::uint64_t>(key.level);
  for (int i = 0; i < kAxes; ++i)
    hash = hash * 0x9e3779b97f4a7c15 + static_cast<std::uint64_t>(key.box.lo[i]);
  return hash;
}

TileTier::TileTier(const MemoryPlan& plan)
    : shares_(plan), pool_(plan.tiles, [this](Extent& extent) {
        const auto& tile = static_cast<Tile&>(extent);
        if (tile.waiting.empty()) tiles_.erase(Key(tile.key));
      }) {}

void TileTier::want(const SharedLevel& level, const VoxelBox& box, const Piece& piece, Urgency urgency) {
  const Key key{level->id, box};
  Tile& tile = tiles_[key];
  tile.key = key;
  tile.urgency = tile.waiting.empty() ? urgency : std::min(tile.urgency, urgency);
  tile.waiting.push_back(piece);
  if (!tile.pasting.empty()) return;
  if (tile.placed) pool_.let_go(tile);
  LevelQueue& queue = queues_[level->id];
  queue.level = level;
  queue.tiles.put(tile, tile.urgency);
}

void TileTier::promote(LevelId level, const VoxelBox& box, Urgency urgency) {
  Tile& tile = tiles_.at({level, box});
  if (tile.urgency <= urgency) return;
  tile.urgency = urgency;
  if (tile.place) queues_.at(level).tiles.put(tile, urgency);
}

bool TileTier::withdraw(const VoxelBox& box, const NodeKey& block) {
  Tile& tile = tiles_.at({block.level, box});
  if (std::erase_if(tile.waiting, [&](const Piece& piece) { return piece.block == block; }) == 0)
    return false;
  if (tile.waiting.empty() && tile.pasting.empty()) {
    LevelQueue& queue = queues_.at(block.level);
    queue.tiles.remove(tile);
    if (!tile.placed) tiles_.erase(Key(tile.key));
    retire_if_idle(queue);
  }
  return true;
}

void TileTier::dispatch(std::vector<ReadJob>& jobs, std::optional<LevelId> paused) {
  for (auto& [id, queue] : queues_) queue.passed_over = false;
  while (LevelQueue* queue = most_urgent_level(paused)) {
    if (start_job(*queue, jobs)) continue;
    // The room that it waits for is kept for it, unless a stalled file may have that.
    if (shares_.stalled_files().empty()) return;
    queue->passed_over = true;
  }
}

void TileTier::evict_all(const LevelFilter& chosen) {
  pool_.evict_all([&](const Extent& extent) { return chosen(static_cast<const Tile&>(extent).key.level); });
}

TileTier::LevelQueue* TileTier::most_urgent_level(std::optional<LevelId> paused) {
  LevelQueue* best = nullptr;
  for (auto& [id, queue] : queues_) {
    if (queue.tiles.empty() || queue.passed_over) continue;
    if (id == paused && queue.tiles.front_urgency().priority <= kPreloadPriority) continue;
    const bool more_urgent = best == nullptr || queue.tiles.front_urgency() < best->tiles.front_urgency();
    if (more_urgent && shares_.allows(queue.level->file, queue.level->layout.chunk_bytes())) best = &queue;
  }
  return best;
}

bool TileTier::start_job(LevelQueue& queue, std::vector<ReadJob>& jobs) {
  const LevelLayout& layout = queue.level->layout;
  // A short queue is spread over all readers, so that one cold brick is read in parallel.
  const std::size_t max_steps =
      std::clamp<std::size_t>(queue.tiles.size() / shares_.readers(), 1, kMaxJobSteps);
  Job job{queue.level->id, {}};
  std::uint64_t decoding_bytes = 0;
  ReadJob order{JobId{next_job_}, queue.level, {}};
  std::uint64_t job_bytes = 0;
  std::size_t pieces = 0;
  while (!queue.tiles.empty() && job.tiles.size() < max_steps && job_bytes < kMaxJobBytes &&
         pieces < kMaxJobPieces) {
    Tile& tile = queue.tiles.front();
    if (!job.tiles.empty() && (tile.suspect || job.tiles.front()->suspect)) break;
    const std::uint64_t bytes = static_cast<std::uint64_t>(tile.key.box.count()) * layout.width();
    const bool decode = !tile.placed;
    if (decode) {
      if (!shares_.can_decode(layout.chunk_bytes()) || !pool_.place(tile, bytes)) break;
      decoding_bytes = layout.chunk_bytes();
      job_bytes += std::max(bytes, layout.chunk_bytes());
    }
    pool_.hold(tile);
    queue.tiles.remove(tile);
    const auto taken = static_cast<std::ptrdiff_t>(std::min(tile.waiting.size(), kMaxJobPieces));
    tile.pasting.assign(tile.waiting.begin(), tile.waiting.begin() + taken);
    tile.waiting.erase(tile.waiting.begin(), tile.waiting.begin() + taken);
    tile.keep = !tile.waiting.empty() || tile.blocks_served + taken < layout.blocks_sharing(tile.key.box);
    TileStep& step = order.steps.emplace_back(TileStep{tile.key.box, tile.offset, decode, {}, tile.keep});
    for (const Piece& piece : tile.pasting) step.blocks.push_back(piece.place);
    pieces += tile.pasting.size();
    misses_ += decode ? 1 : 0;
    hits_ += tile.pasting.size() - (decode ? 1 : 0);
    job.tiles.push_back(&tile);
  }
  if (job.tiles.empty()) return false;
  ++queue.jobs;
  shares_.begin(order.id, queue.level->file, decoding_bytes);
  jobs_.emplace(JobId{next_job_++}, std::move(job));
  jobs.push_back(std::move(order));
  return true;
}

std::vector<PastedPiece> TileTier::finish(JobId id, ReadResult result) {
  const Job job = std::move(jobs_.at(id));
  jobs_.erase(id);
  shares_.end(id);
  LevelQueue& queue = queues_.at(job.level);
  std::vector<PastedPiece> pasted;
  for (std::size_t i = 0; i < job.tiles.size(); ++i) {
    Tile& tile = *job.tiles[i];
    if (result.crashed && !tile.suspect) {
      // Tried once more on its own, it fails only if it is the cause.
      tile.suspect = true;
      tile.waiting.insert(tile.waiting.end(), tile.pasting.begin(), tile.pasting.end());
      pool_.free(tile);
    } else {
      StepResult step =
          result.error ? StepResult{{{tile.key.box, result.error}}, {}} : std::move(result.steps[i]);
      step.bricks.resize(tile.pasting.size());
      for (std::size_t j = 0; j < tile.pasting.size(); ++j) {
        pasted.push_back({tile.pasting[j], tile.key.box, std::move(step.bricks[j]), step.damage});
      }
      tile.blocks_served += std::ssize(tile.pasting);
      if (!tile.keep || !step.damage.empty()) pool_.free(tile);
    }
    put_back(queue, tile);
  }
  --queue.jobs;
  retire_if_idle(queue);
  return pasted;
}

void TileTier::put_back(LevelQueue& queue, Tile& tile) {
  tile.pasting.clear();
  if (tile.placed) pool_.let_go(tile);
  if (!tile.waiting.empty()) {
    queue.tiles.put(tile, tile.urgency);
  } else if (!tile.placed) {
    tiles_.erase(Key(tile.key));
  }
}

void TileTier::retire_if_idle(LevelQueue& queue) {
  if (queue.tiles.empty() && queue.jobs == 0) queues_.erase(LevelId{queue.level->id});
}

std::size_t TileTier::check_invariants() const {
  std::size_t pieces = 0;
  std::size_t placed = 0;
  std::size_t in_jobs = 0;
  for (const auto& [key, tile] : tiles_) {
    invariant(tile.held() == !tile.pasting.empty(), "a tile is held while a job has it");
    invariant(bool(tile.place) == (tile.pasting.empty() && !tile.waiting.empty()),
              "a tile is queued while blocks wait and no job has it");
    invariant(tile.placed || !tile.waiting.empty(), "a tile that is neither cached nor wanted is forgotten");
    pieces += tile.waiting.size() + tile.pasting.size();
    placed += tile.placed ? 1 : 0;
    in_jobs += tile.held() ? 1 : 0;
  }
  for (const auto& [id, job] : jobs_) in_jobs -= job.tiles.size();
  invariant(placed == pool_.check_invariants() && in_jobs == 0, "the tile totals add up");
  invariant(shares_.check_invariants() == jobs_.size(), "each job has its share");
  return pieces;
}

}  // namespace brickcache
