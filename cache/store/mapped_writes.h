// Writes through a shared mapping, which need not move a file's times.
//
// On a disk they do so only for a page that is clean. In a file system that lives in memory they may never.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace brickcache {

/// Of a regular file.
bool lives_in_memory(const std::string& path);

enum class Writers : std::uint8_t { none, some, unknown };

/// Whether any process has the file open or mapped for writing. Linux tells only the file's owner.
Writers writers_of(const std::string& path);

/// For a file on a disk: has its pages written back if they may be mapped, so that the next write shows.
Writers expose_mapped_writes(const std::string& path);

/// False if the file changed so long ago that the kernel has written its pages back by itself.
bool may_have_dirty_pages(std::int64_t changed_ns);

/// What a file held when this was made.
class ContentHashes {
 public:
  static constexpr std::uint64_t kPieceBytes = 64 << 10;

  explicit ContentHashes(std::string path);

  std::uint64_t whole() const;
  std::uint64_t pieces() const { return hashes_.size(); }
  bool still_holds(const std::vector<std::uint64_t>& pieces) const;

 private:
  std::string path_;
  std::vector<std::uint64_t> hashes_;
};

}  // namespace brickcache
