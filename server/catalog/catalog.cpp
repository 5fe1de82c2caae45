#include "server/catalog/catalog.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <charconv>
#include <random>

#include "cache/policy/deriver.h"
#include "proto/byte_size.h"
#include "server/catalog/level_source.h"
#include "server/catalog/pyramid.h"

namespace brickcache {
namespace {

constexpr std::chrono::milliseconds kSurveyWait{200};

// A closed volume is remembered so that its bricks are found again. Past this many, the oldest is
// forgotten, and its bricks age out of the pools.
constexpr std::size_t kMaxIdleWatches = 4096;
constexpr std::size_t kMaxClosedVolumes = 4096;

constexpr std::size_t kMaxVolumes = 16384;
constexpr std::size_t kMaxWaysToAsk = 4;

constexpr std::size_t kMaxVariablesBytes = 64 * kKiB;

// Ends the version of a volume whose files in memory were hashed.
constexpr std::string_view kByContent = "-content";

void check_names(const SourceRef& wanted) {
  const VolumeSpec& spec = wanted.spec;
  std::size_t variables_bytes = 0;
  for (const std::string& variable : wanted.caller.variables) variables_bytes += variable.size() + 1;
  if (variables_bytes > kMaxVariablesBytes)
    throw Error(ErrorCode::over_limit,
                "the variables for a URL are past the limit of " + size_text(kMaxVariablesBytes));
  for (const std::string* name : {&spec.path, &spec.array, &spec.axes, &spec.dtype}) {
    if (name->size() > kMaxNameBytes || name->find('\0') != std::string::npos) {
      throw Error(ErrorCode::bad_request, "a path or name has a NUL in it, or is longer than " +
                                              std::to_string(kMaxNameBytes) + " bytes");
    }
  }
  if (spec.shape.size() > 32) throw Error(ErrorCode::bad_request, "a shape has more than 32 axes");
  if (!spec.path.starts_with('/') && !is_url(spec.path))
    throw Error(ErrorCode::bad_request, "the path '" + spec.path + "' is not absolute");
}

}  // namespace

Handle<CatalogEntry*> count_handle(CatalogEntry& entry) {
  ++entry.handles;
  return {&entry, [](CatalogEntry* counted) { --counted->handles; }};
}

Catalog::Catalog(boost::asio::io_context& io, const MemoryPlan& plan, ReaderPool& readers,
                 std::function<void()> surveyed)
    : io_(io), plan_(plan), readers_(readers), surveyed_(std::move(surveyed)) {}

SourceRef Catalog::source_for(const VolumeSpec& spec, const Caller& caller, const VolumeVersion& earlier) {
  return {.spec = spec,
          .fingerprint = {},
          .by_content = earlier.fingerprint.ends_with(kByContent),
          .caller = caller};
}

/// The same files may be reached by another path. A URL is read with its own caller's credentials.
Catalog::Key Catalog::key_of(const ReaderOutcome::Described& volume, Caller caller) {
  VolumeSpec spec = volume.info.spec;
  spec.path.clear();
  caller.other_mounts = false;
  return {volume.fingerprint, spec, caller};
}

void Catalog::open(ClientId client, const SourceRef& wanted, std::int64_t as_of_ns, Opened opened,
                   ReaderPool::Progress progress) {
  check_names(wanted);
  const auto enter = [this, client, wanted, as_of_ns, progress,
                      opened = std::move(opened)](const ReaderOutcome& outcome) {
    SharedEntry entry;
    SharedError error = outcome.error();
    const auto* volume = std::get_if<ReaderOutcome::Described>(&outcome.body);
    try {
      if (volume != nullptr) entry = entry_for(*volume, wanted);
      if (volume != nullptr && !entry) {
        SourceRef by_content = wanted;
        by_content.by_content = true;
        return open(client, by_content, as_of_ns, opened, progress);
      }
    } catch (const Error& refusal) {
      error = std::make_shared<Error>(refusal.code(), shown_path(wanted.spec.path) + ": " + refusal.what());
    }
    opened(entry, error, outcome.files);
  };
  const auto described = [this, enter, as_of_ns, caller = wanted.caller](const ReaderOutcome& outcome) {
    const auto* volume = std::get_if<ReaderOutcome::Described>(&outcome.body);
    const auto known = volume != nullptr && (volume->lazy || !volume->to_watch.empty())
                           ? entries_.find(key_of(*volume, caller))
                           : entries_.end();
    if (known == entries_.end()) return enter(outcome);
    const SharedEntry entry = known->second;
    if (volume->lazy && as_of_ns != INT64_MAX && as_of_ns <= entry->as_of_ns &&
        entry->used->can_be_checked()) {
      ReaderOutcome no_newer = outcome;
      std::get<ReaderOutcome::Described>(no_newer.body).as_of_ns = entry->as_of_ns;
      return enter(no_newer);
    }
    const auto checked = [this, enter, outcome, entry](bool unchanged) {
      if (!unchanged) std::erase_if(entries_, [&](const auto& item) { return item.second == entry; });
      enter(outcome);
    };
    entry->used->after_present_reads([this, entry, checked] {
      recheck(entry, std::make_shared<std::vector<std::vector<UsedFile>>>(entry->used->lots()), checked);
    });
  };
  readers_.require_room();
  readers_.run({ReaderTask::Open(), wanted}, described, std::move(progress), client);
}

SharedEntry Catalog::take_up(const SourceRef& wanted, const VolumeVersion& earlier) {
  constexpr std::size_t kDigits = 16;
  const std::string& text = earlier.fingerprint;
  if (text.size() != 2 * kDigits || wanted.caller.other_mounts) return nullptr;
  Fingerprint files;
  std::from_chars(text.data(), &text[kDigits], files.high, 16);
  std::from_chars(&text[kDigits], text.data() + text.size(), files.low, 16);
  VolumeSpec spec = wanted.spec;
  spec.path.clear();
  for (auto each = entries_.lower_bound({files, {}, {}});
       each != entries_.end() && std::get<Fingerprint>(each->first) == files; ++each) {
    const SharedEntry& entry = each->second;
    if (entry->asked_as.contains(spec) && entry->info.spec.path == wanted.spec.path &&
        std::get<Caller>(each->first) == wanted.caller) {
      entry->last_opened = ++opens_;
      return entry;
    }
  }
  return nullptr;
}

void Catalog::list(ClientId client, const SourceRef& wanted, ReaderPool::Done done) {
  check_names(wanted);
  readers_.require_room();
  readers_.run({ReaderTask::List(), wanted}, std::move(done), {}, client);
}

void Catalog::recheck(const SharedEntry& entry, std::shared_ptr<std::vector<std::vector<UsedFile>>> lots,
                      std::function<void(bool)> done) {
  if (!entry->used->can_be_checked() || lots->empty()) return done(entry->used->can_be_checked());
  const ReaderTask task = task_for(ReaderTask::Recheck{std::move(lots->back())}, *entry->stored[0]);
  lots->pop_back();
  readers_.run(task,
               [this, entry, lots = std::move(lots), done = std::move(done)](const ReaderOutcome& outcome) {
                 outcome.error() ? done(false) : recheck(entry, lots, done);
               });
}

/// Null if its files have to be watched, and cannot be.
SharedEntry Catalog::entry_for(const ReaderOutcome::Described& volume, const SourceRef& wanted) {
  const VolumeInfo& info = volume.info;
  const bool labels = wanted.spec.labels || info.spec.labels;
  const Key key = key_of(volume, wanted.caller);
  const auto found = entries_.find(key);
  SharedEntry entry = found != entries_.end() ? found->second : nullptr;
  const auto next_id = [this] { return LevelId{next_level_++}; };
  if (!entry) {
    forget_oldest_closed();
    if (entries_.size() >= kMaxVolumes) {
      throw Error(ErrorCode::over_limit, "all clients together may have " + std::to_string(kMaxVolumes) +
                                             " different volumes open: close some");
    }
    entry = std::make_shared<CatalogEntry>(CatalogEntry{info});
    entry->id = opens_ + 1;
    const bool watched = !volume.to_watch.empty();
    // The kernel's watches are few, and shared with the user's other programs.
    if (watched && watcher_->watched() + volume.to_watch.size() > kMaxIdleWatches)
      std::erase_if(entries_, [](const auto& each) {
        return each.second.use_count() == 1 && each.second->used->watch;
      });
    if (watched) entry->used->watch = watcher_->watch(volume.to_watch);
    if (watched && !entry->used->watch) return nullptr;
    for (LevelInfo& level : entry->info.levels) {
      const LevelLayout layout(plan_, level, width_of(info.type));
      entry->stored.push_back(std::make_shared<Level>(next_id(), layout, plan_.max_zero_nodes));
      entry->stored.back()->type = info.type;
      if (const std::size_t index = entry->stored.size() - 1; index < volume.stream_bytes.size())
        entry->stored.back()->stream_bytes = volume.stream_bytes[index];
      level = layout.describe(plan_, level);
    }
    entry->to_survey = volume.sparse_levels;
    // Nothing in the cache folder can be known to be of this state, since what was used is not kept there.
    if (std::random_device random; volume.lazy || watched)
      entry->epoch = std::uniform_int_distribution<std::uint64_t>(1)(random);
    // Only this watch can vouch for watched files, so no other entry is of the same version.
    entry->info.version.fingerprint = fmt::format("{:016x}{:016x}{}", volume.fingerprint.high,
                                                  volume.fingerprint.low ^ (watched ? entry->epoch : 0),
                                                  volume.by_content ? kByContent : "");
    add_derived_levels(entry->info, plan_);
    entries_.emplace(key, entry);
  }
  if (!entry->pyramids.contains(labels))
    entry->pyramids[labels] = make_pyramid(entry->info, entry->stored, plan_, next_id);
  // The cache folder may have been emptied since the last open.
  Deriver::forget(entry->pyramids[labels].back());
  // The path by which it was reached before may be gone.
  entry->info.spec = info.spec;
  if (!info.arrays.empty()) entry->info.arrays = info.arrays;
  entry->as_of_ns = std::max(entry->as_of_ns, volume.as_of_ns);
  for (const auto& [of_labels, levels] : entry->pyramids) {
    for (std::size_t i = 0; i < levels.size(); ++i) {
      LevelSource source{
          {info.spec, volume.fingerprint, entry->epoch, volume.by_content, std::get<Caller>(key)},
          info.type,
          info.missing_values(),
          static_cast<std::uint16_t>(i),
          entry->as_of_ns,
          entry->used};
      source.ref.spec.labels = of_labels && levels[i]->derived;
      levels[i]->file = std::hash<std::string>()(info.spec.path);
      levels[i]->source = std::make_shared<LevelSource>(std::move(source));
    }
  }
  if (VolumeSpec asked = wanted.spec; !volume.listing.empty() && entry->asked_as.size() < kMaxWaysToAsk) {
    asked.path.clear();
    entry->asked_as.insert(std::move(asked));
  }
  entry->last_opened = ++opens_;
  return entry;
}

void Catalog::forget_oldest_closed() {
  if (entries_.size() < next_cleaning_) return;
  std::vector<decltype(entries_)::iterator> closed;
  for (auto each = entries_.begin(); each != entries_.end(); ++each) {
    if (each->second.use_count() == 1) closed.push_back(each);
  }
  std::ranges::sort(closed, std::greater(), [](const auto& each) { return each->second->last_opened; });
  const std::size_t kept = entries_.size() < kMaxVolumes ? kMaxClosedVolumes : closed.size() / 2;
  for (; closed.size() > kept; closed.pop_back()) entries_.erase(closed.back());
  // Not at every open, which would make opening a long series quadratic.
  next_cleaning_ = std::min(entries_.size() + 256, kMaxVolumes);
}

std::vector<const CatalogEntry*> Catalog::entries() const {
  std::vector<const CatalogEntry*> all;
  all.reserve(entries_.size());
  for (const auto& [key, entry] : entries_) all.push_back(entry.get());
  return all;
}

std::set<LevelId> Catalog::levels_at(const std::string& path) const {
  const auto as_folder = [](const std::string& name) {
    const std::string shown = shown_path(name);
    return shown.ends_with('/') ? shown : shown + '/';
  };
  const std::string wanted = as_folder(path);
  std::set<LevelId> ids;
  for (const auto& [key, entry] : entries_) {
    if (!as_folder(entry->info.spec.path).starts_with(wanted)) continue;
    for (const auto& [labels, levels] : entry->pyramids) {
      for (const SharedLevel& level : levels) ids.insert(level->id);
    }
  }
  return ids;
}

void Catalog::survey_once(CatalogEntry& entry) {
  for (const std::uint16_t index : std::exchange(entry.to_survey, {})) survey(entry.stored.at(index));
}

void Catalog::survey(const SharedLevel& level) {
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
  readers_.run(task_for(ReaderTask::Survey(), *level),
               [level, patience, stop_waiting](ReaderOutcome outcome) {
                 patience->cancel();
                 if (auto* surveyed = std::get_if<ReaderOutcome::Surveyed>(&outcome.body);
                     surveyed != nullptr && surveyed->written)
                   level->zeros.set_written(std::move(*surveyed->written));
                 stop_waiting();
               });
}

}  // namespace brickcache
