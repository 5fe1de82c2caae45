// The volumes that one reader has open.
#pragma once

#include <chrono>
#include <list>

#include "cache/reader/protocol.h"

namespace brickcache {

class OpenSources {
 public:
  /// A source that has not been used for this long is closed, since its file may have been deleted.
  static constexpr std::chrono::seconds kIdleLifetime{30};

  /// It stays where it is, since the source points to its files.
  struct Entry {
    SourceRef asked;  ///< In its first look, if it was that.
    SourceRef ref;
    Files files;
    Source source;
    std::chrono::steady_clock::time_point last_use;
  };

  /// It keeps as many as fit a heap of `heap_bytes`, and a few whatever they take.
  OpenSources(Scratch& scratch, std::uint64_t heap_bytes);

  /// The volume as its files are now. This decides how they are told apart, and other readers follow it.
  Entry& look(const SourceRef& wanted);

  /// The state that the task names. Throws `changed` if the files are known to be in another.
  Entry& find(const ReaderTask& task);

  /// For the next `find`, if that has to open this volume.
  void offer(Fingerprint volume, SharedListing listing) { offered_ = {volume, std::move(listing)}; }

  void forget(const SourceRef& ref);
  void forget_idle();

  /// libhdf5 shares one file's metadata among all its ids, so a stale id would leak into a new one.
  void forget_changed_hdf5();

  bool empty() const { return entries_.empty(); }

 private:
  Entry& open(const SourceRef& wanted, bool first_look, SharedListing listing);
  Entry& use(std::list<Entry>::iterator entry);

  Scratch& scratch_;
  std::uint64_t heap_bytes_;
  std::size_t most_entries_;
  std::list<Entry> entries_;  // Most recently used first.
  std::pair<Fingerprint, SharedListing> offered_;
};

}  // namespace brickcache
