// Builds the chunks of derived levels that requests wait for.
//
// A chunk is made from up to eight of the next finer level, and stored at once. So the tree is walked
// depth-first, a parent holds no memory while it waits, and only the stored level's bricks are ever held:
// a lookahead of them, for as long as one job takes.
//
// Invariants:
// - A task lives while a wanted brick touches its chunk or its parent's task waits for it.
// - Nothing is built from a child that failed. A failure is not remembered.
// - Finer goals go first, whatever their requests' priority: the coarsest needs the whole file, and would
//   hold up all the others.
#pragma once

#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "cache/model/derive_job.h"
#include "cache/policy/loader.h"

namespace brickcache {

class Deriver {
 public:
  Deriver(const MemoryPlan& plan, Loader& loader, BlockTier& blocks)
      : plan_(plan), loader_(loader), blocks_(blocks) {}

  /// True if every chunk that the brick touches is known to be in the cache folder.
  static bool has_chunks(const Level& level, NodeId brick);

  /// A chunk that was in the cache folder is gone. All will be looked for again.
  static void forget(const SharedLevel& level);

  /// Requires `!has_chunks`. The waiter arrives when they have been built, or one has failed.
  void join(Waiter& waiter, const SharedLevel& level);
  void leave(Waiter& waiter);
  std::vector<Arrival> take_arrivals() { return std::exchange(arrivals_, {}); }

  /// For an arrival from the loader whose waiter is there to `derive`.
  void receive(const Arrival& arrival);

  /// Requires that all of the loader's arrivals have been delivered. False if nothing moved.
  bool advance();
  void dispatch(std::vector<DeriveJob>& jobs);
  void finish(JobId id, const DeriveResult& result);

  /// Of the stored level, at most: parts may turn out to be unwritten or already derived.
  std::uint64_t bytes_to_read(LevelId stored) const;
  std::uint64_t chunks_built() const { return chunks_built_; }

  std::size_t tasks() const { return tasks_.size(); }
  std::size_t jobs() const { return jobs_.size(); }

  void check_invariants() const;

 private:
  struct Task;

  enum class Stage : std::uint8_t {
    queued,    ///< In `frontier_`.
    probing,   ///< A reader looks for it in the cache folder.
    waiting,   ///< For its children's tasks or, just above the stored level, for their bricks.
    building,  ///< A reader makes it.
  };

  struct Goal {
    NodeKey key;
    SharedLevel level;
    boost::intrusive::list<Waiter> waiters;
    std::size_t missing = 0;
  };

  struct Input : Waiter {
    Task* task = nullptr;
    DeriveInput input;
  };

  /// The goal's height, the volume, the stage of the sweep and Morton order. No child ranks before its
  /// parent, so the stored level is read in order although the tree is opened lazily.
  using Rank = std::tuple<int, LevelId, std::int64_t, std::int64_t, std::int64_t, NodeId, LevelId>;

  struct Task {
    NodeKey key;
    SharedLevel level;
    Stage stage = Stage::queued;
    int goal_height = 0;
    Task* parent = nullptr;
    std::vector<Goal*> goals;
    std::vector<Input> inputs;
    std::size_t missing = 0;
    SharedError error;
    int attempts = 0;
    bool in_lookahead = false;
    bool with_reader = false;

    const Derivation& derivation() const { return derivation_of(*level); }
  };

  static const Derivation& derivation_of(const Level& level);
  static BrickBox chunks_of(const Level& level, NodeId brick);
  static BrickBox children_of(const Task& task);
  static Rank rank_of(const Task& task);

  template <class Visit>
  void for_tasks(const Level& level, const BrickBox& chunks, Visit visit);

  Task& task_for(const SharedLevel& level, BrickCoord chunk, int goal_height);
  void promote(Task& task, int goal_height);
  void set_in_lookahead(Task& task, bool in_lookahead);
  void open(Task& task);
  void child_done(Task& task);
  void end(Task& task, const SharedError& error);
  void end(Goal& goal, const SharedError& error);
  void drop_inputs(Task& task);
  std::size_t max_jobs(const Task& task) const;

  MemoryPlan plan_;
  Loader& loader_;
  BlockTier& blocks_;
  std::unordered_map<NodeKey, Goal, NodeKey::Hash> goals_;
  std::unordered_map<NodeKey, Task, NodeKey::Hash> tasks_;
  std::map<Rank, Task*> frontier_;
  std::deque<NodeKey> for_readers_;
  std::vector<NodeKey> to_review_;  // Perhaps unwanted, or failed.
  std::map<JobId, Task*> jobs_;
  std::map<LevelId, std::uint64_t> lookaheads_;  // Tasks in the lookahead, for each stored level.
  std::vector<Arrival> arrivals_;
  std::uint64_t next_job_ = 0;
  std::uint64_t next_arrival_ = 0;
  std::uint64_t chunks_built_ = 0;
};

}  // namespace brickcache
