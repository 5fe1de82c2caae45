#include "server/stats.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

namespace brickcache {
namespace {

/// One figure, with its place in both outputs. A metric whose name ends in "_total" is a counter.
struct Figure {
  std::string pointer;
  std::string metric;
  const char* help;
  std::uint64_t value;
  std::vector<prometheus::ClientMetric::Label> labels{};
};

std::vector<Figure> figures_of(const Snapshot& now) {
  const CacheCounters& cache = now.cache;
  std::vector<Figure> figures{
      {"/uptime_seconds", "uptime_seconds", "Time since the daemon started.", now.uptime_seconds},
      {"/clients", "clients", "Connected clients.", cache.clients},
      {"/interactive_clients", "interactive_clients", "Clients that are drawing.", cache.interactive_clients},
      {"/leases", "leases", "Live leases.", cache.leases},
      {"/quota_bytes", "quota_bytes", "What one client may lease.", now.plan.quota_bytes},
      {"/volumes", "volumes", "Volumes that the daemon knows.", now.volumes},
      {"/zero_bricks", "zero_bricks_total", "Requests answered with the zero slot.", cache.zero_bricks},
      {"/skipped_bricks", "skipped_bricks_total", "Requests answered with a range alone.",
       cache.skipped_bricks},
      {"/derived_chunks", "derived_chunks_total", "Chunks of derived levels that were computed.",
       cache.derived_chunks},
      {"/packed/blocks", "packed_blocks", "Blocks in the LZ4 tier.", cache.packed.blocks},
      {"/packed/used_bytes", "packed_bytes", "What they take of the host pool.", cache.packed.used_bytes},
      {"/packed/voxel_bytes", "packed_voxel_bytes", "What they would take if plain.",
       cache.packed.voxel_bytes},
      {"/packed/packs", "packs_total", "Blocks packed.", cache.packed.packs},
      {"/packed/unpacks", "unpacks_total", "Blocks unpacked.", cache.packed.unpacks},
      {"/requests/open", "open_requests", "Requests not yet answered.", cache.open_requests},
      {"/readers/running", "readers", "Reader processes.", now.readers},
      {"/readers/lost", "readers_lost_total", "Readers that crashed or hung in a task.", now.readers_lost},
      {"/uploads/bytes", "uploaded_bytes_total", "Bytes sent from blocks towards slots.",
       cache.uploads.bytes},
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
  tier("host", cache.host, plan.blocks.bytes(), plan.budgets.host_bytes);
  tier("tiles", cache.tiles, plan.tiles.bytes(), 0);
  figures.push_back({"/gpu/bricks", "resident_bricks", "Bricks in slots.", cache.resident_bricks});
  figures.push_back({"/host/segments_pinning", "segments_pinning",
                     "Segments in use that are still being pinned.", now.segments_pinning});
  return figures;
}

}  // namespace

std::string stats_json(const Snapshot& snapshot) {
  using Json = nlohmann::ordered_json;
  const DeviceInfo& device = snapshot.daemon.device;
  Json json{{"version", BRICKCACHE_VERSION},
            {"backend", name_of(device.backend)},
            {"device", device.name},
            {"device_uuid", device.backend == BackendKind::cuda ? Json(device.uuid_text()) : Json()},
            {"brick", snapshot.daemon.brick.size},
            {"ghost", snapshot.daemon.brick.ghost}};
  for (const Figure& figure : figures_of(snapshot)) json[Json::json_pointer(figure.pointer)] = figure.value;
  return json.dump();
}

std::string stats_metrics(const Snapshot& snapshot) {
  std::vector<Figure> figures = figures_of(snapshot);
  const DeviceInfo& device = snapshot.daemon.device;
  figures.push_back(
      {"",
       "info",
       "The daemon's version and device.",
       1,
       {{"version", BRICKCACHE_VERSION}, {"backend", name_of(device.backend)}, {"device", device.name}}});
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
    metric.counter.value = metric.gauge.value = static_cast<double>(figure.value);
  }
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace brickcache
