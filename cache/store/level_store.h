// One volume's derived data in the cache folder. docs/levels.md gives the format.
//
// Each entry is a file of its own, put in place by a rename and checked when it is read. So any number of
// daemons can share the folder, and anything in it can be deleted at any time.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cache/codec/buffer.h"
#include "cache/store/files.h"
#include "proto/value_range.h"

namespace brickcache {

class LevelStore {
 public:
  /// The entries belong to this state of this volume, this method and this brick format.
  LevelStore(const CacheFolder& cache, const SourceRef& source, BrickFormat brick);

  static std::string chunk_name(int level, BrickCoord chunk);

  /// True if the entry is there and sound.
  bool has(const std::string& name) const;

  /// Fills `voxels` and returns the entry's range. A missing or damaged entry gives nothing.
  std::optional<ValueRange> load(const std::string& name, Bytes voxels, std::size_t width) const;

  /// Returns the bytes that it took on the disk.
  std::uint64_t save(const std::string& name, ConstBytes voxels, std::size_t width, ValueRange range) const;

  void erase() const;

  /// Changes whenever an entry is saved.
  Stamp stamp() const { return stamp_of_file(folder_); }

  /// For writers that would otherwise do the same work. Empty, with errno set, if another has the lock.
  Descriptor try_lock() const;

 private:
  bool is_private() const;
  bool write_entry(const std::string& name, const std::vector<char>& file, bool count_afresh) const;
  std::vector<char> read_checked(const std::string& name) const;
  std::uint64_t checksum(const std::string& name, ConstBytes bytes) const;

  std::uint64_t max_entry_bytes_;
  std::uint64_t limit_bytes_;
  std::filesystem::path root_;
  std::string key_;
  std::filesystem::path folder_;
};

}  // namespace brickcache
