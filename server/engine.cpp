#include "server/engine.h"

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <fstream>

#include "server/catalog/level_source.h"
#include "server/catalog/pyramid.h"
#include "server/process/affinity.h"
#include "server/process/memory_reserve.h"
#include "util/os/thread_team.h"

namespace brickcache {

Engine::Engine(boost::asio::io_context& io, const Device& device, const MemoryPlan& plan,
               const ReadingOptions& reading)
    : plan_(plan),
      arena_("brickcache host memory", plan.arena_bytes()),
      backend_(device.make_backend(plan, arena_.mapping.bytes())),
      info_{backend_->describe(), plan.brick, plan.quota_bytes, reading.cache.path},
      scheduler_(plan),
      readers_(io, arena_.file, plan, reading.timeout, reading.cache),
      catalog_(io, plan_, readers_,
               [this] {
                 scheduler_.reconsider();
                 advance();
               }),
      uploader_(io, *backend_, plan),
      warmer_(io, *backend_, plan, arena_.mapping.bytes(), [this] { advance(); }),
      deadline_(io),
      follow_clients_(reading.follow_clients) {
  readers_.wait_until_ready();
}

void Engine::advance() {
  if (!refill_memory_reserve()) {
    static const auto shed = std::make_shared<Error>(
        ErrorCode::system, "the daemon is out of memory: raise its limit, or lower its --host-memory");
    spdlog::warn("{}. Open requests fail until it has some again", shed->what());
    scheduler_.fail_batches([](const BatchOrder& /*order*/) { return true; }, shed);
  }
  const TimePoint now = std::chrono::steady_clock::now();
  scheduler_.set_ready_bytes(warmer_.ready_bytes());
  Work work = scheduler_.advance(now);
  write_seals(work.seals);
  warmer_.grow_to(scheduler_.wanted_ready_bytes());
  stages_.enter(scheduler_.holding_stage(), now);
  for (Upload& upload : work.uploads) {
    const std::size_t lane = upload.lane;
    uploader_.upload(std::move(upload), warmer_.segments_pinning() > 0,
                     [this, lane, now](const SharedError& error) {
                       measures_.uploads.add(std::chrono::steady_clock::now() - now);
                       scheduler_.finish_upload(lane, error);
                       advance();
                     });
  }
  for (DecodeJob& job : work.decodes) {
    const std::size_t lane = job.lane;
    uploader_.decode(std::move(job), [this, lane](const DecodeResult& result) {
      scheduler_.finish_decode(lane, result);
      advance();
    });
  }
  for (ReadJob& job : work.reads) start_read(std::move(job));
  for (const Reply& reply : work.replies) deliver_(reply);
  for (DeriveJob& job : work.derives) start_derive(std::move(job));
  watch_deadline();
  if (work.more && !std::exchange(advance_posted_, true)) {
    boost::asio::post(deadline_.get_executor(), [this] {
      advance_posted_ = false;
      advance();
    });
  }
}

void Engine::write_seals(const std::vector<SealChange>& changes) const {
  auto* table = reinterpret_cast<std::uint64_t*>(arena_.mapping.data() + plan_.seals_offset());
  for (const auto& [offset, seal] : changes)
    std::atomic_ref(table[offset / plan_.seal_span_bytes()]).store(seal);
}

void Engine::start_read(ReadJob job) {
  const ReaderTask task = task_for(ReaderTask::Read{std::move(job.steps), job.workspace, job.pack,
                                                    job.level->source->type, job.level->layout.box().hi},
                                   *job.level);
  read(task, job.level, [this, id = job.id, began = std::chrono::steady_clock::now()](ReaderOutcome outcome) {
    const TimePoint now = std::chrono::steady_clock::now();
    measures_.reads.add(now - began);
    const auto* failed = std::get_if<ReaderOutcome::Failed>(&outcome.body);
    scheduler_.finish_read(id,
                           failed != nullptr
                               ? ReadResult{{}, failed->error, failed->crashed}
                               : ReadResult{std::move(std::get<ReaderOutcome::Steps>(outcome.body)), nullptr},
                           now);
    advance();
  });
}

void Engine::start_derive(DeriveJob job) {
  const ReaderTask task = task_for(ReaderTask::Derive{job.chunk, std::move(job.inputs)}, *job.level);
  readers_.run(task, [this, id = job.id](const ReaderOutcome& outcome) {
    const auto* derived = std::get_if<ReaderOutcome::Derived>(&outcome.body);
    scheduler_.finish_derive(id, {derived != nullptr && derived->stored, outcome.error()});
    advance();
  });
}

void Engine::preview(ClientId client, const SharedLevel& stored, ReaderPool::Done done) {
  readers_.require_room();
  read(task_for(ReaderTask::Sample(), *stored), stored, std::move(done), client);
}

/// For the tasks that take voxels from the volume's own files.
void Engine::read(const ReaderTask& task, const SharedLevel& level, ReaderPool::Done done,
                  std::optional<ClientId> owner) {
  const std::shared_ptr<UsedFiles> used = level->source->used;
  readers_.run(
      task,
      [this, level, used, number = used->begin_read(), done = std::move(done)](ReaderOutcome outcome) {
        const std::int64_t newest_before_ns = used->newest_ns();
        const std::string& path = level->source->ref.spec.path;
        used->note(outcome, path);
        if (used->newest_ns() > newest_before_ns) {
          const auto too_old = [&](const BatchOrder& order) {
            return order.levels[0]->source->used == used && order.as_of_ns < used->newest_ns();
          };
          scheduler_.fail_batches(too_old, std::make_shared<Error>(changed_since_open(path)));
        }
        done(std::move(outcome));
        used->end_read(number);
      },
      {}, owner);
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

ClientId Engine::add_client(pid_t pid) {
  if (follow_clients_) {
    follow_client(pid);
    scheduler_.use_cores(usable_cores());
  }
  const ClientId id = scheduler_.add_client();
  clients_[id].pid = pid;
  std::getline(std::ifstream(fmt::format("/proc/{}/comm", pid)), clients_[id].program);
  return id;
}

void Engine::stop_serving(ClientId id) {
  readers_.abandon(id);
  scheduler_.stop_serving(id);
}

void Engine::remove_client(ClientId id) {
  readers_.abandon(id);
  clients_.erase(id);
  scheduler_.remove_client(id);
  advance();
}

Evicted Engine::evict(const std::string& path, bool gpu_only) {
  const std::set<LevelId> levels = path.empty() ? std::set<LevelId>() : catalog_.levels_at(path);
  const Evicted evicted =
      scheduler_.evict([&](LevelId id) { return path.empty() || levels.contains(id); }, gpu_only);
  next_walk_ = {};
  ::malloc_trim(0);
  return evicted;
}

Snapshot Engine::snapshot(bool with_volumes) {
  const TimePoint now = std::chrono::steady_clock::now();
  const ReaderCounters readers = readers_.counters();
  Snapshot snapshot{.daemon = info_,
                    .plan = plan_,
                    .cache = scheduler_.counters(),
                    .measures = measures_,
                    .stages = stages_.times(now, readers.waiting_tasks > 0),
                    .readers = readers,
                    .volumes = catalog_.size(),
                    .segments_pinning = warmer_.segments_pinning(),
                    .segments_unpinned = warmer_.segments_unpinned(),
                    .uptime_seconds = Seconds(now - started_).count(),
                    .clients = {},
                    .open_volumes = {}};
  for (const ClientUsage& usage : scheduler_.client_usage())
    snapshot.clients.emplace_back(clients_.at(usage.id)).usage = usage;
  const std::vector<const CatalogEntry*> entries = catalog_.entries();
  for (const CatalogEntry* entry : entries) {
    if (entry->handles > 0 && snapshot.open_volumes.size() < kMaxShownVolumes)
      snapshot.open_volumes.push_back(status_of(*entry));
  }
  if (!with_volumes) return snapshot;
  // However many are watching, the walk through the pools gets a fiftieth of this thread's time at most.
  if (now >= next_walk_) {
    resident_ = std::make_shared<std::vector<VolumeStatus>>(resident_volumes(entries, scheduler_));
    next_walk_ = now + 50 * (std::chrono::steady_clock::now() - now);
  }
  snapshot.resident_volumes = resident_;
  return snapshot;
}

}  // namespace brickcache
