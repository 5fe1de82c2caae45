#include "cache/store/memory_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "proto/byte_size.h"
#include "proto/error.h"
#include "proto/request.h"

namespace brickcache {

void MemoryFiles::add(const std::string& path, std::uint64_t bytes) {
  files_[path];
  bytes_ += bytes;
}

bool MemoryFiles::need_hashing() const {
  // It takes a millisecond, and a handle then outlasts both a restart and a writer that changes nothing.
  constexpr std::uint64_t kSmallBytes = 4 * kMiB;
  if (files_.empty()) return false;
  if (bytes_ <= kSmallBytes) return true;
  std::size_t name_bytes = 0;
  for (const std::string& path : to_watch()) name_bytes += path.size() + 16;
  return name_bytes > kMaxListedBytes || std::ranges::any_of(files_, [](const auto& file) {
           return writers_of(file.first) != Writers::none;
         });
}

std::string MemoryFiles::hash() {
  std::string all;
  for (auto& [path, file] : files_) {
    try {
      all += std::to_string(file.content.emplace(path).whole()) + ' ';
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it fails again when it is read.
    }
  }
  return all;
}

bool MemoryFiles::hashed(const std::string& path) const {
  const auto found = files_.find(path);
  return found != files_.end() && found->second.content;
}

std::vector<std::string> MemoryFiles::to_watch() const {
  namespace fs = std::filesystem;
  constexpr std::size_t kManyFiles = 2048;
  std::set<std::string> paths;
  for (const auto& [path, file] : files_) {
    if (file.content) continue;
    // A folder hears only of what is opened by way of it.
    struct stat status{};
    const bool by_folder = files_.size() > kManyFiles && ::lstat(path.c_str(), &status) == 0 &&
                           S_ISREG(status.st_mode) && status.st_nlink == 1;
    paths.insert(by_folder ? fs::path(path).parent_path().string() : path);
  }
  return {paths.begin(), paths.end()};
}

void MemoryFiles::touch(const std::string& path, std::uint64_t offset, std::uint64_t bytes) {
  const auto found = files_.find(path);
  if (found == files_.end()) return;
  auto& [content, touched] = found->second;
  if (!content) return;
  const std::uint64_t last = (offset + std::min(bytes, UINT64_MAX - offset) - 1) / ContentHashes::kPieceBytes;
  for (std::uint64_t piece = offset / ContentHashes::kPieceBytes;
       bytes > 0 && piece <= last && piece < content->pieces(); ++piece) {
    if (touched.empty() || touched.back() != piece) touched.push_back(piece);
  }
}

bool MemoryFiles::is_unchanged(const std::string& path) {
  const auto found = files_.find(path);
  if (found == files_.end()) return true;
  auto& [content, touched] = found->second;
  if (!content) return writers_of(path) != Writers::some;
  std::vector<std::uint64_t> pieces = std::exchange(touched, {});
  std::ranges::sort(pieces);
  pieces.erase(std::ranges::unique(pieces).begin(), pieces.end());
  return pieces.empty() || content->still_holds(pieces);
}

}  // namespace brickcache
