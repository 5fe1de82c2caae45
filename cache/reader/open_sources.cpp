#include "cache/reader/open_sources.h"

#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>

namespace brickcache {
namespace {

constexpr std::size_t kAssuredSources = 4;
constexpr long kMaxSources = 1024;
constexpr long kDescriptorsForASource = 8;

}  // namespace

OpenSources::OpenSources(Scratch& scratch, std::uint64_t heap_bytes)
    : scratch_(scratch),
      heap_bytes_(heap_bytes),
      most_entries_(
          static_cast<std::size_t>(std::min(::sysconf(_SC_OPEN_MAX) / kDescriptorsForASource, kMaxSources))) {
}

void OpenSources::forget(const SourceRef& ref) {
  entries_.remove_if([&](const Entry& entry) { return entry.ref == ref; });
}

void OpenSources::forget_idle() {
  const auto oldest = std::chrono::steady_clock::now() - kIdleLifetime;
  while (!entries_.empty() && entries_.back().last_use <= oldest) entries_.pop_back();
}

void OpenSources::forget_changed_hdf5() {
  entries_.remove_if(
      [](const Entry& entry) { return entry.files.open_in_libhdf5 && !entry.files.all_unchanged(); });
}

OpenSources::Entry& OpenSources::use(std::list<Entry>::iterator entry) {
  entries_.splice(entries_.begin(), entries_, entry);
  entry->last_use = std::chrono::steady_clock::now();
  return *entry;
}

OpenSources::Entry& OpenSources::open(const SourceRef& wanted, bool first_look, SharedListing listing) {
  while (entries_.size() >= kAssuredSources &&
         (entries_.size() >= most_entries_ || ::mallinfo2().uordblks > heap_bytes_))
    entries_.pop_back();
  std::list<Entry> opening(1);
  Entry& fresh = opening.front();
  fresh.files.earlier_listing = std::move(listing);
  try {
    fresh.source = open_source({.spec = wanted.spec,
                                .files = fresh.files,
                                .scratch = scratch_,
                                .caller = wanted.caller,
                                .before_libhdf5 = [this] { forget_changed_hdf5(); }});
  } catch (const Error&) {
    if (!fresh.files.all_unchanged()) throw_changed();
    throw;
  }
  if (first_look) fresh.files.expose_mapped_writes();
  const bool by_content = wanted.by_content || (first_look && fresh.files.in_memory().need_hashing());
  if (by_content) fresh.files.hash_memory_files();
  fresh.files.require_unchanged();
  // A library may pass over a part that it failed to read. Two readers that then disagree must not share
  // blocks.
  const VolumeInfo& info = fresh.source.info;
  for (const LevelInfo& level : info.levels)
    fresh.files.add_text(fmt::format("{} {} {} {}", traits_of(info.type).name, to_string(level.shape),
                                     info.time_points, info.channels));
  fresh.ref = {fresh.source.info.spec, fresh.files.fingerprint(), wanted.epoch, by_content, wanted.caller};
  if (first_look) fresh.asked = wanted;
  forget(fresh.ref);
  entries_.splice(entries_.begin(), opening);
  return use(entries_.begin());
}

OpenSources::Entry& OpenSources::look(const SourceRef& wanted) {
  const auto found = std::ranges::find(entries_, wanted, &Entry::asked);
  if (found == entries_.end() || !found->files.is_alone_and_unchanged(wanted.spec.path))
    return open(wanted, true, nullptr);
  found->files.expose_mapped_writes();
  return use(found);
}

OpenSources::Entry& OpenSources::find(const ReaderTask& task) {
  const auto [listed, listing] = std::exchange(offered_, {});
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.ref.fingerprint == task.source.fingerprint && entry.ref == task.source;
  });
  if (found != entries_.end()) {
    use(found);
  } else {
    try {
      open(task.source, false, listed == task.source.fingerprint ? listing : nullptr);
    } catch (const Error& error) {
      // It opened before. Only a server, or the system, can fail without a change.
      if (is_url(task.source.spec.path) || error.code() == ErrorCode::system || scratch_.unpacked) throw;
      throw Error(ErrorCode::changed,
                  std::string("it changed after it was opened, and now: ") + error.what());
    }
    if (entries_.front().ref.fingerprint != task.source.fingerprint) throw_changed();
  }
  Entry& open = entries_.front();
  open.files.as_of_ns = task.as_of_ns;
  open.files.witnesses = task.witnesses;
  open.files.take_used();
  open.files.require_unchanged();
  return open;
}

}  // namespace brickcache
