// The volumes that the daemon knows. Everyone who opens the same array of the same state of a file gets
// the same levels, and so the same bricks; after the file changes they get new ones.
#pragma once

#include <boost/asio/steady_timer.hpp>
#include <functional>
#include <map>
#include <memory>
#include <tuple>

#include "server/reader_pool.h"

namespace brickcache {

struct CatalogEntry {
  VolumeInfo info;
  SharedLevel stored;
  std::map<bool, std::vector<SharedLevel>> pyramids{};  ///< By `VolumeSpec::labels`. They share level 0.
  bool needs_survey = false;
  std::uint64_t last_opened = 0;
};

using SharedEntry = std::shared_ptr<CatalogEntry>;

class Catalog {
 public:
  using Opened = std::function<void(SharedEntry, SharedError)>;

  /// `surveyed` is called whenever a level's `surveying` has been cleared.
  Catalog(boost::asio::io_context& io, const MemoryPlan& plan, ReaderPool& readers,
          std::function<void()> surveyed);

  /// Always looks at the file. Throws `bad_request` at once for a name that cannot be a file's.
  void open(const VolumeSpec& spec, Opened opened);

  /// Before a volume's first bricks are read, learns which parts of it were never written. Requests wait
  /// for that only briefly.
  void survey_once(CatalogEntry& entry);

  std::size_t size() const { return entries_.size(); }

 private:
  using Key = std::tuple<FileIdentity, std::string, std::string, std::uint64_t, std::uint64_t>;

  SharedEntry entry_for(const VolumeInfo& info, const ReaderOutcome& outcome, bool labels);
  void forget_oldest_closed();

  boost::asio::io_context& io_;
  const MemoryPlan& plan_;
  ReaderPool& readers_;
  std::function<void()> surveyed_;
  std::map<Key, SharedEntry> entries_;
  std::uint64_t next_level_ = 1;
  std::uint64_t opens_ = 0;
};

}  // namespace brickcache
