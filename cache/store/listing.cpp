#include "cache/store/listing.h"

#include <dirent.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/range/irange.hpp>
#include <cstring>

#include "util/os/descriptor.h"
#include "util/os/thread_team.h"

namespace brickcache {
namespace {

// About as long as a thread takes to start.
constexpr std::size_t kFoldersInTask = 24;
constexpr std::size_t kFilesInTask = 192;

Descriptor open_folder(int parent, const std::string& path) {
  return Descriptor(::openat(parent, path.empty() ? "." : path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

/// The names of folders end in a slash. False if it cannot be read, or once `entries_left` is used up.
bool read_folder(int root, const std::string& prefix, std::atomic<std::int64_t>& entries_left,
                 std::vector<std::string>& found) {
  const Descriptor folder = open_folder(root, prefix);
  alignas(dirent64) std::array<char, 16384> records;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  ssize_t bytes = 0;
  while ((bytes = ::getdents64(folder.get(), records.data(), records.size())) > 0) {
    for (const char* at = records.data(); at < records.data() + bytes;) {
      const auto* record = reinterpret_cast<const dirent64*>(at);
      const std::string_view name = at + offsetof(dirent64, d_name);
      at += record->d_reclen;
      if (name == "." || name == "..") continue;
      if (--entries_left < 0) return false;
      struct stat status{};
      const bool is_folder =
          record->d_type == DT_DIR ||
          (record->d_type != DT_REG && ::fstatat(folder.get(), std::string(name).c_str(), &status, 0) == 0 &&
           S_ISDIR(status.st_mode));
      if (is_folder || !name.starts_with('.'))
        found.emplace_back(prefix).append(name).append(is_folder ? "/" : "");
    }
  }
  return bytes == 0;
}

}  // namespace

std::vector<std::string> Listing::find_keys(const std::string& root, const std::vector<std::string>& prefixes,
                                            std::size_t most_entries, bool& whole) {
  const Descriptor top = open_folder(AT_FDCWD, root);
  ThreadTeam team;
  std::atomic<std::int64_t> entries_left = static_cast<std::int64_t>(most_entries);
  std::atomic<bool> readable = true;
  std::vector<std::string> keys;
  for (std::vector<std::string> folders = prefixes; !folders.empty() && readable;) {
    std::vector<std::vector<std::string>> found(folders.size());
    team.for_each(folders.size(), kFoldersInTask, [&](std::size_t i) {
      if (readable && !read_folder(top.get(), folders[i], entries_left, found[i])) readable = false;
    });
    folders.clear();
    for (std::vector<std::string>& names : found) {
      for (std::string& name : names) (name.ends_with('/') ? folders : keys).push_back(std::move(name));
    }
  }
  whole = readable;
  return keys;
}

Listing::Listing(const std::string& root, std::vector<std::string> keys) {
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());
  const Descriptor top = open_folder(AT_FDCWD, root);
  std::vector<Entry> entries(keys.size());
  ThreadTeam team;
  team.for_each(keys.size(), kFilesInTask, [&](std::size_t i) {
    struct stat status{};
    const bool present = ::fstatat(top.get(), keys[i].c_str(), &status, 0) == 0;
    if (present) wait_out_tick(status);
    entries[i].stamp = present ? stamp_of(status) : kAbsent;
  });
  pack(keys, std::move(entries));
}

Listing::Listing(std::vector<std::string> keys, Stamp stamp) {
  std::ranges::sort(keys);
  pack(keys, std::vector<Entry>(keys.size(), {stamp, 0}));
}

void Listing::pack(const std::vector<std::string>& keys, std::vector<Entry> entries) {
  std::string text;
  for (std::size_t i = 0; i < keys.size(); ++i) entries[i].key_end = text.append(keys[i]).size();
  const std::uint64_t count = keys.size();
  bytes_.append(reinterpret_cast<const char*>(&count), sizeof count);
  bytes_.append(reinterpret_cast<const char*>(entries.data()), count * sizeof(Entry)).append(text);
}

std::size_t Listing::size() const {
  std::uint64_t count = 0;
  std::memcpy(&count, bytes_.data(), sizeof count);
  return count;
}

Listing::Entry Listing::entry(std::size_t index) const {
  Entry found{};
  std::memcpy(&found, &bytes_[sizeof(std::uint64_t) + index * sizeof found], sizeof found);
  return found;
}

std::string_view Listing::key(std::size_t index) const {
  const std::uint64_t start = index == 0 ? 0 : entry(index - 1).key_end;
  return std::string_view(bytes_).substr(sizeof(std::uint64_t) + size() * sizeof(Entry) + start,
                                         entry(index).key_end - start);
}

std::vector<std::string_view> Listing::keys() const {
  std::vector<std::string_view> all(size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = key(i);
  return all;
}

Stamp Listing::stamp(std::string_view wanted) const {
  const auto indices = boost::irange(size());
  const auto is_before = [&](std::size_t i) { return key(i) < wanted; };
  // NOLINTNEXTLINE(modernize-use-ranges): Boost's iterators do not meet the concepts.
  const auto found = std::partition_point(indices.begin(), indices.end(), is_before);
  return found != indices.end() && key(*found) == wanted ? entry(*found).stamp : kAbsent;
}

bool Listing::has_absent() const {
  for (std::size_t i = 0; i < size(); ++i) {
    if (entry(i).stamp == kAbsent) return true;
  }
  return false;
}

}  // namespace brickcache
