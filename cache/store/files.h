// The files that a volume is made of, and their state, so that nothing stale or mixed is served.
//
// Every reader that opens a volume notes the same files, and so must come to the same fingerprint. After each
// read it checks the headers, and the parts that the read touched.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cache/store/cache_folder.h"
#include "cache/store/listing.h"
#include "cache/store/memory_files.h"
#include "proto/caller.h"
#include "proto/volume.h"

namespace brickcache {

struct Fingerprint {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  friend auto operator<=>(const Fingerprint&, const Fingerprint&) = default;
};

struct UsedFile {
  std::string name;
  Stamp stamp = kNoStamp;
  std::int64_t changed_ns = 0;
};

class Files {
 public:
  using Restamp = std::function<std::vector<Stamp>(const std::vector<std::string>& names)>;

  /// A regular, readable file that is checked after every read. Throws, with the cause, for anything else.
  ///
  /// Timestamps move in ticks, and a second write within one tick would leave no trace. So for a file that
  /// was written just now, this and `add_part` wait until the tick is over.
  void add_header(const std::string& path);

  /// A file that is checked when it is touched. It may be absent, as is any that was not added. One that is a
  /// single compressed stream cannot be edited in place, so it is not `plain`.
  void add_part(const std::string& path, bool plain = true);
  void add_text(std::string_view text);

  /// Many parts at once, none of them plain.
  void add_listing(const std::string& root, SharedListing listing);
  const SharedListing& listing() const { return listing_; }

  // Once all files are added, these guard against writes through a mapping.
  void expose_mapped_writes() const;
  void hash_memory_files() { add_text(in_memory_.hash()); }
  const MemoryFiles& in_memory() const { return in_memory_; }

  /// Of the headers, the folders and the parts, for as long as their names fit a message.
  std::vector<FileIdentity> identities() const;

  /// For a volume of too many files to look at, or of URLs. Parts are then not added. One that is touched
  /// must be no newer than `as_of`, and is reported to the daemon, which has it stamped again at the next
  /// open.
  void go_lazy(std::int64_t now_ns, Restamp restamp);
  bool lazy() const { return bool(restamp_); }
  void touch_lazily(UsedFile file);
  std::vector<UsedFile> take_used() { return std::exchange(used_, {}); }
  bool are_as_they_were(const std::vector<UsedFile>& used) const;

  /// Call it for each part that a read uses, and with the place of all bytes that it takes voxels from.
  void touch(const std::string& path, std::uint64_t offset = 0, std::uint64_t bytes = 0);

  /// Throws `changed` unless the headers, and the parts touched since the last call, are as they were.
  void require_unchanged();
  bool all_unchanged() const;

  /// True if this one file on a disk is all of the volume, and opening it again would find the same.
  bool is_alone_and_unchanged(const std::string& path) const;

  Fingerprint fingerprint() const { return fingerprint_; }
  std::size_t count() const { return stamps_.size() + (listing_ ? listing_->size() : 0); }

  bool open_in_libhdf5 = false;
  bool searched_folder = false;   ///< So a file that is put there may join the volume.
  SharedListing earlier_listing;  ///< Of this state of the volume, to be taken in place of a new look.
  std::int64_t as_of_ns = 0;
  std::vector<UsedFile> witnesses;  ///< Parts that earlier reads used, for a store to look at again.

 private:
  bool is_unchanged(const std::string& path) const;
  std::vector<std::string> all_paths() const;

  std::unordered_map<std::string, Stamp> stamps_;
  std::string listed_root_;
  SharedListing listing_;
  std::vector<std::string> headers_;
  std::vector<std::string> touched_;
  std::vector<UsedFile> used_;
  std::map<std::pair<std::uint64_t, bool>, bool> in_memory_by_kind_;
  MemoryFiles in_memory_;
  std::vector<std::string> recent_;  // On a disk, and perhaps not written back yet.
  bool too_new_ = false;
  Restamp restamp_;
  Fingerprint fingerprint_;
};

[[noreturn]] void throw_changed();

/// Names a volume and the state of its files.
struct SourceRef {
  VolumeSpec spec;
  Fingerprint fingerprint;
  std::uint64_t epoch = 0;  ///< Tells states apart where the fingerprint cannot: see `Files::go_lazy`.
  bool by_content = false;  ///< The fingerprint has the content of the files that live in memory.
  Caller caller{};

  friend bool operator==(const SourceRef&, const SourceRef&) = default;
};

/// Where a gzip stream may be unpacked to.
struct Scratch {
  CacheFolder cache;
  std::uint64_t max_whole_stream_bytes = 0;  ///< A volume up to this size is one chunk, and needs no folder.
  bool unpacked = false;                     ///< Set when a stream is written to it.
  std::function<void(std::uint64_t bytes_left)> progress = [](std::uint64_t) {};
};

}  // namespace brickcache
