// Runs the policy against the real world: its clock, the readers and the back end.
#pragma once

#include <boost/asio/steady_timer.hpp>
#include <functional>

#include "cache/model/derive_job.h"
#include "cache/model/read_job.h"
#include "cache/policy/scheduler.h"
#include "server/catalog/catalog.h"
#include "server/monitor/stats.h"
#include "server/workers/reader_pool.h"
#include "server/workers/uploader.h"
#include "server/workers/warmer.h"
#include "util/os/mapping.h"

namespace brickcache {

struct ReadingOptions {
  std::chrono::seconds timeout{60};
  CacheFolder cache;
  bool follow_clients = false;
};

class Engine {
 public:
  Engine(boost::asio::io_context& io, const Device& device, const MemoryPlan& plan,
         const ReadingOptions& reading);

  void on_reply(std::function<void(const Reply&)> deliver) { deliver_ = std::move(deliver); }

  Scheduler& scheduler() { return scheduler_; }
  Catalog& catalog() { return catalog_; }
  const MemoryPlan& plan() const { return plan_; }
  const DaemonInfo& info() const { return info_; }
  int pool_descriptor() const { return backend_->pool_descriptor(); }
  int arena_descriptor() const { return arena_for_clients_.get(); }
  Measures& measures() { return measures_; }
  Snapshot snapshot(bool with_volumes);

  ClientId add_client(pid_t pid);
  void stop_serving(ClientId id);
  void remove_client(ClientId id);

  /// An empty path stands for everything.
  Evicted evict(const std::string& path, bool gpu_only);

  void preview(ClientId client, const SharedLevel& stored, ReaderPool::Done done);

  /// Lets the policy act on what it has been told. Call it after each run of events.
  void advance();

 private:
  void write_seals(const std::vector<SealChange>& changes) const;
  void start_read(ReadJob job);
  void start_derive(DeriveJob job);
  void read(const ReaderTask& task, const SharedLevel& level, ReaderPool::Done done,
            std::optional<ClientId> owner = {});
  void watch_deadline();

  MemoryPlan plan_;
  SharedMemory arena_;
  Descriptor arena_for_clients_ = arena_.open_read_only();
  std::unique_ptr<Backend> backend_;
  DaemonInfo info_;
  Scheduler scheduler_;
  ReaderPool readers_;
  Catalog catalog_;
  Uploader uploader_;
  Warmer warmer_;
  boost::asio::steady_timer deadline_;
  TimePoint watched_deadline_ = TimePoint::max();
  TimePoint started_ = std::chrono::steady_clock::now();
  StageClock stages_{started_};
  Measures measures_;
  std::map<ClientId, ClientStatus> clients_;
  std::shared_ptr<const std::vector<VolumeStatus>> resident_;
  TimePoint next_walk_;
  bool advance_posted_ = false;
  bool follow_clients_;
  std::function<void(const Reply&)> deliver_;
};

}  // namespace brickcache
