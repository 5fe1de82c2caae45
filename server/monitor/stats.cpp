#include "server/monitor/stats.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

namespace brickcache {
namespace {

using Json = nlohmann::ordered_json;

/// One figure, with its place in both outputs. A metric whose name ends in "_total" is a counter.
struct Figure {
  std::string pointer;
  std::string metric;
  const char* help;
  Json value;
  std::vector<prometheus::ClientMetric::Label> labels{};
};

std::vector<Figure> figures_of(const Snapshot& now) {
  const CacheCounters& cache = now.cache;
  std::vector<Figure> figures{
      {"/uptime_seconds", "uptime_seconds", "Time since the daemon started.", now.uptime_seconds},
      {"/clients", "clients", "Connected clients.", cache.clients},
      {"/interactive_clients", "interactive_clients", "Clients that are drawing.", cache.interactive_clients},
      {"/leases", "leases", "Live leases.", cache.leases},
      {"/loans", "loans", "Tiles and blocks that clients are copying from.", cache.loans},
      {"/quota_bytes", "quota_bytes", "What one client may lease.", now.plan.quota_bytes},
      {"/volumes", "volumes", "Volumes that the daemon knows.", now.volumes},
      {"/zero_bricks", "zero_bricks_total", "Requests answered with the zero slot.", cache.zero_bricks},
      {"/skipped_bricks", "skipped_bricks_total", "Requests answered with a range alone.",
       cache.skipped_bricks},
      {"/derived_chunks", "derived_chunks_total", "Chunks of derived levels that were computed.",
       cache.derived_chunks},
      {"/packed/blocks", "packed_blocks", "Tiles that the host pool keeps packed.", cache.packed.tiles},
      {"/packed/used_bytes", "packed_bytes", "What they take of the host pool.", cache.packed.used_bytes},
      {"/packed/voxel_bytes", "packed_voxel_bytes", "What they would take if plain.",
       cache.packed.voxel_bytes},
      {"/packed/packs", "packs_total", "Tiles packed.", cache.packed.packs},
      {"/packed/unpacks", "unpacks_total", "Packed tiles that the CPU decoded.", cache.packed.unpacks},
      {"/decoding/memory_bytes", "decode_memory_bytes", "What the GPU has to decode in.",
       now.plan.decode_bytes()},
      {"/decoding/gpu_bytes",
       "decoded_bytes_total",
       "Bytes of voxels that were decoded.",
       cache.decoding.gpu_bytes,
       {{"decoder", "gpu"}}},
      {"/decoding/cpu_bytes",
       "decoded_bytes_total",
       "Bytes of voxels that were decoded.",
       cache.decoding.cpu_bytes,
       {{"decoder", "cpu"}}},
      {"/decoding/refused_tiles", "refused_tiles_total", "Tiles that the GPU left to the CPU to judge.",
       cache.decoding.refused_tiles},
      {"/requests/open", "open_requests", "Requests not yet answered.", cache.open_requests},
      {"/readers/running", "readers", "Reader processes.", now.readers.running},
      {"/readers/busy", "readers_busy", "Readers that have a task.", now.readers.busy},
      {"/readers/lost", "readers_lost_total", "Readers that crashed or hung in a task.", now.readers.lost},
      {"/readers/stuck", "readers_stuck", "Readers that were killed, and that the kernel does not let go.",
       now.readers.stuck},
      {"/thread_cpu_seconds", "scheduler_cpu_seconds_total",
       "Processor time of the thread that answers clients.", now.stages.thread_seconds},
      {"/uploads/bytes", "uploaded_bytes_total", "Bytes sent to the GPU.", cache.uploads.bytes},
  };
  const auto refusals = [&](const std::string& outcome, std::uint64_t value) {
    figures.push_back({"/requests/" + outcome,
                       "refused_requests_total",
                       "Requests that got no brick.",
                       value,
                       {{"outcome", outcome}}});
  };
  refusals("failed", cache.failed);
  refusals("cancelled", cache.cancelled);
  refusals("timed_out", cache.timed_out);

  for (std::size_t code = 1; code < kErrorCodes; ++code) {
    const std::string kind(name_of(static_cast<ErrorCode>(code)));
    figures.push_back({"/errors/" + kind,
                       "errors_total",
                       "Bricks, opens, other messages and clients that were refused.",
                       now.measures.errors[code],
                       {{"kind", kind}}});
  }
  for (std::size_t i = 0; i < kStageNames.size(); ++i) {
    const std::string stage = kStageNames[i];
    figures.push_back({"/stage_seconds/" + stage,
                       "stage_seconds_total",
                       "Time for which a stage held up the open requests.",
                       now.stages.total_seconds[i],
                       {{"stage", stage}}});
  }
  const QueueDepths& queues = cache.queues;
  for (const auto& [name, depth] :
       {std::pair<std::string, std::uint64_t>{"admission", queues.admission_batches},
        {"opening", now.readers.waiting_tasks},
        {"reading", queues.reading_bricks},
        {"deriving", queues.deriving_chunks},
        {"packing", queues.packing_tiles},
        {"uploading", queues.uploading_bricks}}) {
    figures.push_back(
        {"/queues/" + name, "queue_depth", "What waits for a stage, or is in it.", depth, {{"queue", name}}});
  }

  const auto uploads = [&](const std::string& path, std::uint64_t value) {
    figures.push_back({"/uploads/" + path + "_bricks",
                       "uploaded_bricks_total",
                       "Bricks put into slots.",
                       value,
                       {{"path", path}}});
  };
  uploads("direct", cache.uploads.direct_bricks);
  uploads("whole_block", cache.uploads.whole_block_bricks);
  uploads("packed", cache.uploads.packed_bricks);

  const auto tier = [&](const std::string& name, const TierCounters& counters, std::uint64_t capacity_bytes,
                        std::uint64_t budget_bytes) {
    const auto add = [&](const std::string& key, const char* suffix, const char* help, std::uint64_t value) {
      figures.push_back({"/" + name + "/" + key, key + suffix, help, value, {{"tier", name}}});
    };
    add("hits", "_total", "Lookups that the tier had the answer to.", counters.hits);
    add("misses", "_total", "Lookups that went on to the tier below.", counters.misses);
    add("evictions", "_total", "Bricks, blocks or tiles evicted to make room.", counters.evictions);
    add("used_bytes", "", "Bytes that hold voxels.", counters.used_bytes);
    add("capacity_bytes", "", "Bytes that can hold voxels.", capacity_bytes);
    if (budget_bytes > 0) add("budget_bytes", "", "The budget, with staging and bookkeeping.", budget_bytes);
  };
  const MemoryPlan& plan = now.plan;
  tier("gpu", cache.gpu, plan.slots.pool_bytes() - plan.slots.slab_bytes(), plan.budgets.gpu_bytes);
  tier("host", cache.host, plan.pool.bytes(), plan.budgets.host_bytes);
  tier("tiles", cache.tiles, plan.passage.bytes(), 0);
  figures.push_back({"/gpu/bricks", "resident_bricks", "Bricks in slots.", cache.resident_bricks});
  figures.push_back({"/host/segments_pinning", "segments_pinning",
                     "Segments in use that are still being pinned.", now.segments_pinning});
  figures.push_back({"/host/segments_unpinned", "segments_unpinned", "Segments that could not be pinned.",
                     now.segments_unpinned});
  return figures;
}

struct Latency {
  std::string name;
  const char* help;
  const Histogram& histogram;
};

std::array<Latency, 4> latencies_of(const Measures& measures) {
  return {{{"grant", "From the request for a brick to its grant.", measures.grants},
           {"open", "From the request to open a volume to its answer.", measures.opens},
           {"read", "A reader's job of up to 4 MiB.", measures.reads},
           {"upload", "A lane's run of copies into slots.", measures.uploads}}};
}

/// A file's name may be any bytes, but JSON and metrics must be UTF-8.
std::string json_text(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json json_of(const Residence& residence) {
  return {{"bricks", residence.bricks}, {"front", residence.front}, {"top", residence.top}};
}

Json json_of(const VolumeStatus& volume, Names names) {
  const auto [z, y, x] = volume.shape;
  Json json{{"id", volume.id},
            {"shape", {z, y, x}},
            {"dtype", traits_of(volume.type).name},
            {"time", volume.spec.time},
            {"channel", volume.spec.channel},
            {"handles", volume.handles},
            {"gpu_bytes", volume.gpu_bytes},
            {"host_bytes", volume.host_bytes}};
  if (names == Names::shown)
    json.update({{"path", volume.spec.path}, {"array", volume.spec.array.substr(0, 256)}});
  Json& levels = json["levels"] = Json::array();
  for (const LevelStatus& level : volume.levels) {
    levels.push_back({{"level", level.index},
                      {"labels", level.labels},
                      {"bricks", {level.bricks.z, level.bricks.y, level.bricks.x}},
                      {"gpu", json_of(level.gpu)},
                      {"host", json_of(level.host)}});
  }
  return json;
}

}  // namespace

std::string stats_json(const Snapshot& snapshot, Names names) {
  const DeviceInfo& device = snapshot.daemon.device;
  Json json{{"version", BRICKCACHE_VERSION},
            {"pid", ::getpid()},
            {"backend", name_of(device.backend)},
            {"device", device.name},
            {"device_uuid", device.backend == BackendKind::cuda ? Json(device.uuid_text()) : Json()},
            {"brick", snapshot.daemon.brick.size},
            {"ghost", snapshot.daemon.brick.ghost}};
  for (const Figure& figure : figures_of(snapshot)) json[Json::json_pointer(figure.pointer)] = figure.value;
  Json& bottleneck =
      json["bottleneck"] = {{"stage", snapshot.stages.bottleneck}, {"advice", snapshot.stages.advice}};
  for (std::size_t i = 0; i < kStageNames.size(); ++i)
    bottleneck["shares"][kStageNames[i]] = snapshot.stages.recent_shares[i];
  json["latency"]["bounds_seconds"] = Histogram::kBoundsSeconds;
  for (const Latency& latency : latencies_of(snapshot.measures))
    json["latency"][latency.name] = {{"counts", latency.histogram.counts},
                                     {"sum_seconds", latency.histogram.sum_seconds}};

  Json& clients = json["client_list"] = Json::array();
  for (const auto& [pid, program, usage] : snapshot.clients) {
    clients.push_back({{"id", usage.id},
                       {"pid", pid},
                       {"quota_used_bytes", usage.charged_bytes},
                       {"queued_bricks", usage.queued_bricks},
                       {"interactive", usage.interactive}});
    if (names == Names::shown) clients.back()["program"] = program;
  }
  if (snapshot.resident_volumes) {
    Json& volumes = json["volume_list"] = Json::array();
    for (const VolumeStatus& volume : *snapshot.resident_volumes) volumes.push_back(json_of(volume, names));
  }
  return json_text(json);
}

std::string stats_metrics(const Snapshot& snapshot, Names names) {
  std::vector<Figure> figures = figures_of(snapshot);
  const DeviceInfo& device = snapshot.daemon.device;
  figures.push_back(
      {"",
       "info",
       "The daemon's version and device.",
       1,
       {{"version", BRICKCACHE_VERSION}, {"backend", name_of(device.backend)}, {"device", device.name}}});
  for (const VolumeStatus& volume : snapshot.open_volumes) {
    figures.push_back({"",
                       "volume_handles",
                       "How often a volume is open.",
                       volume.handles,
                       {{"volume", std::to_string(volume.id)}}});
    if (names == Names::shown)
      figures.back().labels.push_back({"path", Json::parse(json_text(volume.spec.path)).get<std::string>()});
  }
  std::vector<prometheus::MetricFamily> families;
  for (const Figure& figure : figures) {
    const std::string name = "brickcache_" + figure.metric;
    auto family = std::ranges::find(families, name, &prometheus::MetricFamily::name);
    if (family == families.end()) {
      const auto type =
          name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
      family = families.insert(family, {name, figure.help, type, {}});
    }
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    metric.label = figure.labels;
    metric.counter.value = metric.gauge.value = figure.value.get<double>();
  }
  for (const auto& [name, help, histogram] : latencies_of(snapshot.measures)) {
    families.push_back(
        {"brickcache_" + name + "_duration_seconds", help, prometheus::MetricType::Histogram, {}});
    auto& out = families.back().metric.emplace_back().histogram;
    out.sample_sum = histogram.sum_seconds;
    for (std::size_t i = 0; i < histogram.counts.size(); ++i) {
      out.sample_count += histogram.counts[i];
      out.bucket.push_back(
          {out.sample_count, i < Histogram::kBoundsSeconds.size() ? Histogram::kBoundsSeconds[i] : INFINITY});
    }
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace brickcache
