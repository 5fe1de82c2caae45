#include "cache/source/memory_files.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "proto/byte_size.h"
#include "proto/error.h"
#include "proto/request.h"

namespace brickcache {

void MemoryFiles::add(const std::string& path, std::uint64_t bytes) {
  files_[path];
  bytes_ += bytes;
  name_bytes_ += path.size() + 16;
}

bool MemoryFiles::need_hashing() const {
  // It takes milliseconds, and a handle then outlasts both a restart and a writer that changes nothing.
  constexpr std::uint64_t kSmallBytes = 32 * kMiB;
  return !files_.empty() && (bytes_ <= kSmallBytes || name_bytes_ > kMaxListedBytes ||
                             std::ranges::any_of(files_, [](const auto& file) {
                               return writers_of(file.first) != Writers::none;
                             }));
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
  std::vector<std::string> paths;
  for (const auto& [path, file] : files_) {
    std::error_code gone;
    if (!file.content) paths.push_back(std::filesystem::canonical(path, gone));
  }
  return paths;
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
