#include "cache/policy/deriver.h"

#include <algorithm>
#include <limits>

namespace brickcache {
namespace {

// Below every client's, so that deriving reads only when nobody else wants to.
constexpr Priority kDerivePriority = std::numeric_limits<Priority>::min();
constexpr std::uint64_t kBricksPerTask = 8;

// A job has its children, and its own chunk twice, in its reader's private memory.
constexpr std::uint64_t kBricksInJob = 10;

SharedError unwanted() {
  return std::make_shared<Error>(ErrorCode::cancelled, "nobody wants the chunk");
}

/// Where each brick is a block, a task gathers eight blocks one by one. Two such could each hold what the
/// other waits for, so they all share a lookahead of one.
std::pair<LevelId, std::uint64_t> lookahead_of(const Derivation& derivation) {
  if (derivation.stored->layout.block_height() == 0) return {LevelId{UINT64_MAX}, 1};
  return {derivation.stored->id, derivation.lookahead_bricks / kBricksPerTask};
}

}  // namespace

const Derivation& Deriver::derivation_of(const Level& level) {
  if (!level.derived) invariant_broken("only a derived level has tasks");
  return *level.derived;
}

BrickBox Deriver::chunks_of(const Level& level, NodeId brick) {
  const BrickFormat format = level.layout.brick();
  return format.covering(format.extent(brick.coord()) & level.layout.box());
}

BrickBox Deriver::children_of(const Task& task) {
  const Derivation& derivation = task.derivation();
  const auto factor = BrickCoord::per_axis([&](int i) { return derivation.factor[i]; });
  const BrickCoord first = task.key.node.coord() * factor;
  return BrickBox{first, first + factor} & derivation.finer->cores();
}

Deriver::Rank Deriver::rank_of(const Task& task) {
  const Derivation& derivation = task.derivation();
  const BrickCoord corner = task.level->footprint(task.level->layout.brick().core(task.key.node.coord())).lo;
  const BrickCoord stage = derivation.stage;
  return {task.goal_height,   derivation.stored->id,    corner.z / stage.z, corner.y / stage.y,
          corner.x / stage.x, NodeId::of_brick(corner), task.key.level};
}

bool Deriver::has_chunks(const Level& level, NodeId brick) {
  return !level.derived || level.derived->built.contains(chunks_of(level, brick));
}

void Deriver::forget(const SharedLevel& level) {
  for (Level* each = level.get(); each->derived; each = each->derived->finer.get())
    each->derived->built.clear();
}

template <class Visit>
void Deriver::for_tasks(const Level& level, const BrickBox& chunks, Visit visit) {
  chunks.for_each([&](BrickCoord chunk) {
    if (const auto found = tasks_.find({level.id, NodeId::of_brick(chunk)}); found != tasks_.end())
      visit(found->second);
  });
}

void Deriver::join(Waiter& waiter, const SharedLevel& level) {
  const auto [found, is_new] = goals_.try_emplace(waiter.key);
  Goal& goal = found->second;
  goal.waiters.push_back(waiter);
  if (!is_new) return;
  goal.key = waiter.key;
  goal.level = level;
  const Derivation& derivation = derivation_of(*level);
  chunks_of(*level, waiter.key.node).for_each([&](BrickCoord chunk) {
    if (derivation.built.contains(NodeId::of_brick(chunk))) return;
    task_for(level, chunk, derivation.height).goals.push_back(&goal);
    ++goal.missing;
  });
}

void Deriver::leave(Waiter& waiter) {
  if (!waiter.is_linked()) return;
  Goal& goal = goals_.at(waiter.key);
  goal.waiters.erase(goal.waiters.iterator_to(waiter));
  if (goal.waiters.empty()) end(goal, nullptr);
}

void Deriver::end(Goal& goal, const SharedError& error) {
  goal.waiters.clear_and_dispose(
      [&](Waiter* waiter) { arrivals_.push_back({.waiter = waiter, .error = error}); });
  for_tasks(*goal.level, chunks_of(*goal.level, goal.key.node), [&](Task& task) {
    if (std::erase(task.goals, &goal) > 0) to_review_.push_back(task.key);
  });
  goals_.erase(NodeKey(goal.key));
}

Deriver::Task& Deriver::task_for(const SharedLevel& level, BrickCoord chunk, int goal_height) {
  const NodeKey key{level->id, NodeId::of_brick(chunk)};
  const auto [found, is_new] = tasks_.try_emplace(key);
  Task& task = found->second;
  if (is_new) {
    task.key = key;
    task.level = level;
    task.goal_height = goal_height;
    frontier_.emplace(rank_of(task), &task);
  }
  promote(task, goal_height);
  return task;
}

void Deriver::promote(Task& task, int goal_height) {
  if (task.goal_height <= goal_height) return;
  if (task.stage == Stage::queued) frontier_.erase(rank_of(task));
  task.goal_height = goal_height;
  if (task.stage == Stage::queued) frontier_.emplace(rank_of(task), &task);
  for_tasks(*task.derivation().finer, children_of(task), [&](Task& child) { promote(child, goal_height); });
}

void Deriver::set_in_lookahead(Task& task, bool in_lookahead) {
  if (std::exchange(task.in_lookahead, in_lookahead) == in_lookahead) return;
  const LevelId stored = lookahead_of(task.derivation()).first;
  if (in_lookahead) {
    ++lookaheads_[stored];
  } else if (--lookaheads_[stored] == 0) {
    lookaheads_.erase(stored);
  }
}

bool Deriver::advance() {
  bool moved = !to_review_.empty();
  while (!to_review_.empty()) {
    const auto found = tasks_.find(to_review_.back());
    to_review_.pop_back();
    if (found == tasks_.end() || found->second.with_reader) continue;
    Task& task = found->second;
    if (task.error) {
      end(task, SharedError(task.error));
    } else if (task.parent == nullptr && task.goals.empty()) {
      end(task, unwanted());
    }
  }
  for (auto next = frontier_.begin(); next != frontier_.end();) {
    Task& task = *next->second;
    const Derivation& derivation = task.derivation();
    const auto [name, limit] = lookahead_of(derivation);
    if (const auto lookahead = lookaheads_.find(name);
        lookahead != lookaheads_.end() && lookahead->second >= limit) {
      // On to the next volume, which has a lookahead of its own.
      const LevelId after{static_cast<std::uint64_t>(derivation.stored->id) + 1};
      next = frontier_.lower_bound({task.goal_height, after, 0, 0, 0, NodeId(), LevelId{}});
      continue;
    }
    next = frontier_.erase(next);
    task.stage = Stage::probing;
    set_in_lookahead(task, true);
    for_readers_.push_back(task.key);
    moved = true;
  }
  return moved;
}

/// For a chunk that is not in the cache folder: asks for its children.
void Deriver::open(Task& task) {
  const SharedLevel& finer = task.derivation().finer;
  const BrickFormat format = finer->layout.brick();
  const BrickBox children = children_of(task);
  task.stage = Stage::waiting;
  task.missing = 1;  // Until all are asked for.
  task.inputs.reserve(static_cast<std::size_t>(children.count()));
  set_in_lookahead(task, !finer->derived);
  children.for_each([&](BrickCoord child) {
    Input& input = task.inputs.emplace_back();
    input.key = {finer->id, NodeId::of_brick(child)};
    input.purpose = Purpose::derive;
    input.task = &task;
    input.input.chunk = child;
    if (finer->derived) {
      if (finer->derived->stored->zeros.contains(finer->footprint(format.core(child)))) return;
      input.input.from = DeriveInput::From::store;
      if (finer->derived->built.contains(input.key.node)) return;
      task_for(finer, child, task.goal_height).parent = &task;
    } else {
      if (finer->zeros.contains(input.key.node)) return;
      loader_.join(input, finer, Manner::of(Purpose::derive, true, {kDerivePriority, next_arrival_++}));
    }
    ++task.missing;
  });
  child_done(task);
}

void Deriver::receive(const Arrival& arrival) {
  auto& input = static_cast<Input&>(*arrival.waiter);
  if (arrival.error) {
    input.task->error = arrival.error;
    to_review_.push_back(input.task->key);
    return;
  }
  if (!arrival.zero)
    input.input = {input.input.chunk, DeriveInput::From::block, arrival.block, arrival.range};
  child_done(*input.task);
}

void Deriver::child_done(Task& task) {
  if (--task.missing > 0) return;
  task.stage = Stage::building;
  for_readers_.push_back(task.key);
}

std::size_t Deriver::max_jobs(const Task& task) const {
  const std::uint64_t job_bytes = kBricksInJob * plan_.slots.slot_bytes(task.level->layout.width());
  return std::clamp<std::size_t>(plan_.decoding_bytes / job_bytes, 1, plan_.derivers());
}

void Deriver::dispatch(std::vector<DeriveJob>& jobs) {
  for (; !for_readers_.empty(); for_readers_.pop_front()) {
    const auto found = tasks_.find(for_readers_.front());
    if (found == tasks_.end()) continue;
    Task& task = found->second;
    // The entry may be that of an earlier task for the same chunk.
    if (task.with_reader || (task.stage != Stage::probing && task.stage != Stage::building)) continue;
    if (jobs_.size() >= max_jobs(task)) return;
    DeriveJob& job = jobs.emplace_back(DeriveJob{JobId{next_job_++}, task.level, task.key.node.coord(), {}});
    for (const Input& input : task.inputs) job.inputs.push_back(input.input);
    task.with_reader = true;
    jobs_.emplace(job.id, &task);
  }
}

void Deriver::finish(JobId id, const DeriveResult& result) {
  Task& task = *jobs_.extract(id).mapped();
  task.with_reader = false;
  const bool lost_child = result.error && result.error->code() == ErrorCode::not_found;
  if (lost_child && ++task.attempts < kMaxLosses) {
    forget(task.derivation().finer);
    drop_inputs(task);
  } else if (result.error || result.stored) {
    chunks_built_ += !result.error && task.stage == Stage::building ? 1 : 0;
    end(task, result.error);
    return;
  }
  if (task.parent == nullptr && task.goals.empty()) {
    end(task, unwanted());
  } else {
    open(task);
  }
}

void Deriver::drop_inputs(Task& task) {
  for (Input& input : task.inputs) {
    loader_.leave(input);
    if (input.input.from == DeriveInput::From::block) blocks_.unpin(*task.derivation().finer, input.key.node);
  }
  task.inputs.clear();
}

void Deriver::end(Task& task, const SharedError& error) {
  if (task.stage == Stage::queued) frontier_.erase(rank_of(task));
  set_in_lookahead(task, false);
  drop_inputs(task);
  for_tasks(*task.derivation().finer, children_of(task), [&](Task& child) {
    child.parent = nullptr;
    to_review_.push_back(child.key);
  });
  if (auto& derived = task.level->derived; derived && !error) derived->built.add(task.key.node);
  for (Goal* goal : std::exchange(task.goals, {})) {
    if (error || --goal->missing == 0) end(*goal, error);
  }
  if (task.parent != nullptr && error) {
    task.parent->error = error;
    to_review_.push_back(task.parent->key);
  } else if (task.parent != nullptr) {
    child_done(*task.parent);
  }
  tasks_.erase(NodeKey(task.key));
}

std::uint64_t Deriver::bytes_to_read(LevelId stored) const {
  std::uint64_t bytes = 0;
  for (const auto& [key, task] : tasks_) {
    const Derivation& derivation = task.derivation();
    const bool with_children =
        derivation.height > 1 && (task.stage == Stage::waiting || task.stage == Stage::building);
    if (derivation.stored->id != stored || with_children) continue;
    const LevelLayout& layout = derivation.stored->layout;
    const BrickBox bricks = task.level->footprint(layout.brick().core(key.node.coord()));
    bytes +=
        static_cast<std::uint64_t>((layout.brick().core(bricks) & layout.box()).count()) * layout.width();
  }
  return bytes;
}

void Deriver::check_invariants() const {
  std::size_t queued = 0;
  std::size_t with_readers = 0;
  std::map<LevelId, std::uint64_t> lookaheads;
  std::map<const Goal*, std::size_t> missing;
  for (const auto& [key, task] : tasks_) {
    invariant(task.with_reader || task.parent != nullptr || !task.goals.empty(), "an unwanted task ends");
    invariant(task.with_reader || !task.error, "a failed task ends");
    const bool due = task.stage == Stage::probing || task.stage == Stage::building;
    invariant(!due || task.with_reader || std::ranges::count(for_readers_, key) > 0,
              "a task that is due is in line");
    queued += task.stage == Stage::queued ? 1 : 0;
    with_readers += task.with_reader ? 1 : 0;
    if (task.in_lookahead) ++lookaheads[lookahead_of(task.derivation()).first];
    for (const Goal* goal : task.goals) ++missing[goal];
  }
  for (const auto& [key, goal] : goals_) {
    invariant(!goal.waiters.empty() && goal.missing > 0 && missing[&goal] == goal.missing,
              "a goal counts the chunks that it lacks");
  }
  invariant(queued == frontier_.size() && with_readers == jobs_.size() && lookaheads == lookaheads_ &&
                missing.size() == goals_.size(),
            "the deriver's totals add up");
}

}  // namespace brickcache
