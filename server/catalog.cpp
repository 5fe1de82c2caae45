#include "server/catalog.h"

#include <algorithm>
#include <boost/asio/io_context.hpp>

#include "cache/policy/deriver.h"
#include "server/pyramid.h"

namespace brickcache {
namespace {

constexpr std::chrono::milliseconds kSurveyWait{200};

// A closed volume is remembered so that its bricks are found again. Past this many, the oldest is
// forgotten, and its bricks age out of the pools.
constexpr std::size_t kMaxClosedVolumes = 4096;

void check_names(const VolumeSpec& spec) {
  for (const std::string* name : {&spec.path, &spec.array, &spec.axes}) {
    if (name->size() > kMaxNameBytes || name->find('\0') != std::string::npos) {
      throw Error(ErrorCode::bad_request, "a path or name has a NUL in it, or is longer than " +
                                              std::to_string(kMaxNameBytes) + " bytes");
    }
  }
  if (!spec.path.starts_with('/'))
    throw Error(ErrorCode::bad_request, "the path '" + spec.path + "' is not absolute");
}

}  // namespace

Catalog::Catalog(boost::asio::io_context& io, const MemoryPlan& plan, ReaderPool& readers,
                 std::function<void()> surveyed)
    : io_(io), plan_(plan), readers_(readers), surveyed_(std::move(surveyed)) {}

void Catalog::open(const VolumeSpec& spec, Opened opened) {
  check_names(spec);
  readers_.run({ReaderTask::Kind::open, {spec, {}}},
               [this, path = spec.path, labels = spec.labels,
                opened = std::move(opened)](const ReaderOutcome& outcome) {
                 SharedEntry entry;
                 SharedError error = outcome.result.error;
                 try {
                   if (outcome.info) entry = entry_for(*outcome.info, outcome, labels);
                 } catch (const Error& refusal) {
                   error = std::make_shared<Error>(refusal.code(), path + ": " + refusal.what());
                 }
                 opened(entry, error);
               });
}

SharedEntry Catalog::entry_for(const VolumeInfo& info, const ReaderOutcome& outcome, bool labels) {
  const VolumeSpec& spec = info.spec;
  const Key key{outcome.identity, spec.array, spec.axes, spec.time, spec.channel};
  const auto found = entries_.find(key);
  SharedEntry entry = found != entries_.end() ? found->second : nullptr;
  const auto next_id = [this] { return LevelId{next_level_++}; };
  if (!entry) {
    const LevelLayout layout(plan_, info.levels[0], width_of(info.type));
    entry = std::make_shared<CatalogEntry>(
        CatalogEntry{info, std::make_shared<Level>(next_id(), layout, plan_.max_zero_nodes)});
    entry->needs_survey = outcome.may_be_sparse;
    entry->info.levels[0] = layout.describe(plan_, info.levels[0]);
    add_derived_levels(entry->info, plan_);
    forget_oldest_closed();
    entries_.emplace(key, entry);
  }
  if (!entry->pyramids.contains(labels))
    entry->pyramids[labels] = make_pyramid(entry->info, entry->stored, plan_, next_id);
  // The cache folder may have been emptied since the last open.
  Deriver::forget(entry->pyramids[labels].back());
  // The same file may have been reached by another path, and the old one may be gone.
  entry->info.spec = spec;
  for (const auto& [of_labels, levels] : entry->pyramids) {
    for (const SharedLevel& level : levels) {
      LevelSource source{{spec, outcome.identity}, info.type};
      source.ref.spec.labels = of_labels && level->derived;
      level->source = std::make_shared<LevelSource>(std::move(source));
    }
  }
  entry->last_opened = ++opens_;
  return entry;
}

void Catalog::forget_oldest_closed() {
  const auto closed = [](const auto& item) { return item.second.use_count() == 1; };
  if (static_cast<std::size_t>(std::ranges::count_if(entries_, closed)) < kMaxClosedVolumes) return;
  entries_.erase(std::ranges::min_element(
      entries_, {}, [&](const auto& item) { return std::pair(!closed(item), item.second->last_opened); }));
}

void Catalog::survey_once(CatalogEntry& entry) {
  if (!std::exchange(entry.needs_survey, false)) return;
  const SharedLevel level = entry.stored;
  level->surveying = true;
  const auto stop_waiting = [this, level] {
    level->surveying = false;
    surveyed_();
  };
  const auto patience = std::make_shared<boost::asio::steady_timer>(io_, kSurveyWait);
  patience->async_wait([stop_waiting](boost::system::error_code cancelled) {
    if (!cancelled) stop_waiting();
  });
  // A survey that fails costs nothing but speed: the chunks are then looked up one by one.
  readers_.run(task_for(ReaderTask::Kind::survey, *level),
               [level, patience, stop_waiting](ReaderOutcome outcome) {
                 patience->cancel();
                 if (outcome.written) level->zeros.set_written(std::move(*outcome.written));
                 stop_waiting();
               });
}

}  // namespace brickcache
