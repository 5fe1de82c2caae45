// The volumes that the daemon knows. Everyone who opens the same array of the same state of a file gets
// the same levels, and so the same bricks; after the file changes they get new ones.
#pragma once

#include <boost/asio/steady_timer.hpp>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "server/catalog/used_files.h"
#include "server/workers/reader_pool.h"
#include "util/handle.h"

namespace brickcache {

struct CatalogEntry {
  VolumeInfo info;
  std::vector<SharedLevel> stored{};
  std::map<bool, std::vector<SharedLevel>>
      pyramids{};  ///< By `VolumeSpec::labels`. They share the stored levels.
  std::vector<std::uint16_t> to_survey{};
  std::uint64_t epoch = 0;
  std::int64_t as_of_ns = 0;
  std::shared_ptr<UsedFiles> used = std::make_shared<UsedFiles>();
  std::uint64_t last_opened = 0;
  std::uint64_t id = 0;
  std::uint64_t handles = 0;

  /// Of a volume whose files were listed, the ways in which it has been asked for, without their paths.
  std::set<VolumeSpec> asked_as{};
};

/// Counts as one of the entry's handles while it lives.
Handle<CatalogEntry*> count_handle(CatalogEntry& entry);

using SharedEntry = std::shared_ptr<CatalogEntry>;

class Catalog {
 public:
  using Opened = std::function<void(SharedEntry, SharedError, const std::vector<FileIdentity>&)>;

  /// `surveyed` is called when a level's `surveying` has been cleared.
  Catalog(boost::asio::io_context& io, const MemoryPlan& plan, ReaderPool& readers,
          std::function<void()> surveyed);

  /// What to open so that it can be compared with the `earlier` version, if there is one.
  static SourceRef source_for(const VolumeSpec& spec, const Caller& caller, const VolumeVersion& earlier);

  /// Always looks at the files. Throws `bad_request` at once for a name that cannot be a file's.
  /// The handle need be no newer than `as_of_ns`, so what was found unchanged since then is not checked
  /// again. INT64_MAX asks for the present.
  void open(ClientId client, const SourceRef& wanted, std::int64_t as_of_ns, Opened opened,
            ReaderPool::Progress progress);

  /// The entry for a handle that is to be as old as an earlier one, if it can be had with no look at a Zarr's
  /// many files. Reads look at those that they use.
  SharedEntry take_up(const SourceRef& wanted, const VolumeVersion& earlier);

  /// Has a reader name the arrays of a file.
  void list(ClientId client, const SourceRef& wanted, ReaderPool::Done done);

  /// Before a volume's first bricks are read, learns which parts of it were never written. Requests wait
  /// for that only briefly.
  void survey_once(CatalogEntry& entry);

  std::vector<const CatalogEntry*> entries() const;

  /// The levels of a file, or of all files below a folder.
  std::set<LevelId> levels_at(const std::string& path) const;

  std::size_t size() const { return entries_.size(); }

 private:
  using Key = std::tuple<Fingerprint, VolumeSpec, Caller>;

  static Key key_of(const ReaderOutcome::Described& volume, Caller caller);
  void recheck(const SharedEntry& entry, std::shared_ptr<std::vector<std::vector<UsedFile>>> lots,
               std::function<void(bool unchanged)> done);
  SharedEntry entry_for(const ReaderOutcome::Described& volume, const SourceRef& wanted);
  void survey(const SharedLevel& level);
  void forget_oldest_closed();

  boost::asio::io_context& io_;
  const MemoryPlan& plan_;
  ReaderPool& readers_;
  std::function<void()> surveyed_;
  std::shared_ptr<WriteWatcher> watcher_ = std::make_shared<WriteWatcher>();
  std::map<Key, SharedEntry> entries_;
  std::uint64_t next_level_ = 1;
  std::uint64_t opens_ = 0;
  std::size_t next_cleaning_ = 0;
};

}  // namespace brickcache
