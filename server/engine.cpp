#include "server/engine.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "server/pyramid.h"

namespace brickcache {

Engine::Engine(boost::asio::io_context& io, const Device& device, const MemoryPlan& plan,
               const ReadingOptions& reading)
    : plan_(plan),
      arena_("brickcache blocks", plan.arena_bytes()),
      backend_(device.make_backend(plan, arena_.mapping.bytes())),
      info_{backend_->describe(), plan.brick, plan.quota_bytes},
      scheduler_(plan),
      readers_(io, arena_.file, plan.readers + kSpareReaders + plan.derivers(), reading.timeout,
               reading.cache_folder),
      catalog_(io, plan_, readers_, reading.cache_bytes,
               {[this] {
                  scheduler_.reconsider();
                  advance();
                },
                std::bind_front(&Engine::count_written, this)}),
      uploader_(io, *backend_, plan, arena_.mapping.bytes()),
      packer_(io, arena_.mapping.bytes(), plan.readers),
      deadline_(io),
      cache_limit_bytes_(reading.cache_bytes) {}

void Engine::advance() {
  Work work = scheduler_.advance(std::chrono::steady_clock::now());
  for (Upload& upload : work.uploads) {
    const std::size_t lane = upload.lane;
    uploader_.upload(std::move(upload), [this, lane] {
      scheduler_.finish_upload(lane);
      advance();
    });
  }
  for (const Reply& reply : work.replies) deliver_(reply);
  for (ReadJob& job : work.reads) start_read(std::move(job));
  for (PackJob& job : work.packs) {
    if (job.kind == PackJob::Kind::unpack) uploader_.will_use(job.to);
    const JobId id = job.id;
    packer_.run(std::move(job), [this, id](PackedSizes sizes) {
      scheduler_.finish_packing(id, std::move(sizes));
      advance();
    });
  }
  for (DeriveJob& job : work.derives) start_derive(std::move(job));
  watch_deadline();
  if (work.more && !std::exchange(advance_posted_, true)) {
    boost::asio::post(deadline_.get_executor(), [this] {
      advance_posted_ = false;
      advance();
    });
  }
}

void Engine::start_read(ReadJob job) {
  for (const TileStep& step : job.steps) {
    for (const BlockPlace& block : step.blocks) uploader_.will_use(block.offset);
  }
  ReaderTask task = task_for(ReaderTask::Kind::read, *job.level);
  task.steps = std::move(job.steps);
  read(task, job.level, [this, id = job.id](ReaderOutcome outcome) {
    scheduler_.finish_read(id, std::move(outcome.result));
    advance();
  });
}

void Engine::start_derive(DeriveJob job) {
  if (trimming_) {
    held_for_trim_.push_back(std::move(job));
    return;
  }
  ReaderTask task = task_for(ReaderTask::Kind::derive, *job.level);
  task.chunk = job.chunk;
  task.inputs = std::move(job.inputs);
  readers_.run(task, [this, id = job.id, level = job.level](const ReaderOutcome& outcome) {
    count_written(outcome.bytes, level);
    scheduler_.finish_derive(id, {outcome.stored, outcome.result.error});
    advance();
  });
}

void Engine::preview(const SharedLevel& stored, ReaderPool::Done done) {
  read(task_for(ReaderTask::Kind::preview, *stored), stored, std::move(done));
}

/// For the tasks that take voxels from the volume's own files.
void Engine::read(const ReaderTask& task, const SharedLevel& level, ReaderPool::Done done) {
  const std::shared_ptr<UsedFiles> used = level->source->used;
  readers_.run(
      task, [this, level, used, number = used->begin_read(), done = std::move(done)](ReaderOutcome outcome) {
        const std::int64_t newest_before_ns = used->newest_ns();
        const std::string name = shown_path(level->source->ref.spec.path);
        used->note(outcome, name);
        if (used->newest_ns() > newest_before_ns) {
          const auto too_old = [&](const BatchOrder& order) {
            return order.levels[0]->source->used == used && order.as_of_ns < used->newest_ns();
          };
          scheduler_.fail_batches(too_old, std::make_shared<Error>(changed_since_open(name)));
        }
        count_written(outcome.bytes, level);
        done(std::move(outcome));
        used->end_read(number);
      });
}

void Engine::count_written(std::uint64_t bytes, const SharedLevel& level) {
  cache_room_bytes_ -= static_cast<std::int64_t>(bytes);
  if (bytes == 0 || cache_room_bytes_ > 0 || std::exchange(trimming_, true)) return;
  cache_room_bytes_ = 0;
  ReaderTask task = task_for(ReaderTask::Kind::trim, *level);
  task.limit_bytes = cache_limit_bytes_;
  readers_.run(task, [this](const ReaderOutcome& outcome) {
    cache_room_bytes_ += static_cast<std::int64_t>(outcome.bytes);
    trimming_ = false;
    for (DeriveJob& job : std::exchange(held_for_trim_, {})) start_derive(std::move(job));
  });
}

// The timer only ever moves earlier. Waking once for a batch that has ended is cheaper than resetting it
// for every batch.
void Engine::watch_deadline() {
  const auto next = scheduler_.next_deadline();
  if (!next || *next >= watched_deadline_) return;
  watched_deadline_ = *next;
  deadline_.expires_at(*next);
  deadline_.async_wait([this](boost::system::error_code cancelled) {
    if (cancelled) return;
    watched_deadline_ = TimePoint::max();
    advance();
  });
}

Snapshot Engine::snapshot() const {
  return {.daemon = info_,
          .plan = plan_,
          .cache = scheduler_.counters(),
          .volumes = catalog_.size(),
          .readers = readers_.processes(),
          .readers_lost = readers_.lost(),
          .segments_pinning = uploader_.segments_pinning(),
          .uptime_seconds = static_cast<std::uint64_t>(
              std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - started_).count())};
}

}  // namespace brickcache
