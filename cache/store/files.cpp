#include "cache/store/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "proto/error.h"
#include "proto/request.h"
#include "util/os/descriptor.h"

namespace brickcache {
namespace {

constexpr std::size_t kMaxIdentifiedFiles = 2048;

}  // namespace

void Files::add_text(std::string_view text) {
  const std::string both =
      std::string(reinterpret_cast<const char*>(&fingerprint_), sizeof fingerprint_).append(text);
  const XXH128_hash_t hash = XXH3_128bits(both.data(), both.size());
  fingerprint_ = {hash.high64, hash.low64};
}

void Files::add_header(const std::string& path) {
  if (std::ranges::count(headers_, path) > 0) return;
  const std::string name = headers_.empty() ? "it" : path;
  // Opening, unlike stat, makes a network file system refresh its attributes.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) {
    const ErrorCode code = errno == ENOENT || errno == ENOTDIR ? ErrorCode::not_found
                           : errno == EACCES                   ? ErrorCode::denied
                                                               : ErrorCode::unreadable;
    throw_errno("cannot open " + name, code);
  }
  if (!S_ISREG(status.st_mode)) throw Error(ErrorCode::unsupported, name + " is not a regular file");
  headers_.push_back(path);
  add_part(path);
}

void Files::add_part(const std::string& path, bool plain) {
  if (stamps_.contains(path)) return;
  struct stat status{};
  const bool present = ::stat(path.c_str(), &status) == 0;
  if (present) wait_out_tick(status);
  add_text(std::to_string(stamps_[path] = present ? stamp_of(status) : kAbsent));
  if (!plain || !present || !S_ISREG(status.st_mode)) return;
  const bool recent = may_have_dirty_pages(changed_ns_of(status));
  // An overlay's old files and its new ones may show the same device.
  const auto [kind, is_new] = in_memory_by_kind_.try_emplace({status.st_dev, recent});
  if (is_new) kind->second = lives_in_memory(path);
  if (kind->second) {
    in_memory_.add(path, static_cast<std::uint64_t>(status.st_size));
  } else if (recent) {
    recent_.push_back(path);
  }
}

void Files::add_listing(const std::string& root, SharedListing listing) {
  listed_root_ = root;
  listing_ = std::move(listing);
  add_text(listing_->bytes());
}

void Files::expose_mapped_writes() const {
  for (const std::string& path : recent_) brickcache::expose_mapped_writes(path);
}

std::vector<std::string> Files::all_paths() const {
  std::vector<std::string> paths;
  paths.reserve(count());
  for (const auto& [path, stamp] : stamps_) paths.push_back(path);
  if (!listing_) return paths;
  for (const std::string_view key : listing_->keys()) paths.emplace_back(listed_root_).append(key);
  return paths;
}

std::vector<FileIdentity> Files::identities() const {
  const std::vector<std::string> paths = all_paths();
  std::set<std::string> folders;
  for (const std::string& path : paths) folders.insert(path.substr(0, path.rfind('/') + 1));
  std::vector<FileIdentity> identities;
  std::size_t bytes = 0;
  const auto add = [&](const std::string& path) {
    bytes += path.size() + 48;
    if (bytes < kMaxMessageBytes / 4) identities.push_back(FileIdentity::of(path));
  };
  std::ranges::for_each(headers_, add);
  // A file that is mounted by itself lies in another folder, so folders only stand in for files.
  if (paths.size() > kMaxIdentifiedFiles) std::ranges::for_each(folders, add);
  std::ranges::for_each(paths, add);
  return identities;
}

void Files::go_lazy(std::int64_t now_ns, Restamp restamp) {
  as_of_ns = now_ns;
  restamp_ = std::move(restamp);
}

void Files::touch_lazily(UsedFile file) {
  too_new_ = too_new_ || file.changed_ns > as_of_ns;
  if (used_.empty() || used_.back().name != file.name || used_.back().stamp != file.stamp)
    used_.push_back(std::move(file));
}

bool Files::are_as_they_were(const std::vector<UsedFile>& used) const {
  std::vector<std::string> names(used.size());
  std::ranges::transform(used, names.begin(), &UsedFile::name);
  return std::ranges::count(used, kNoStamp, &UsedFile::stamp) == 0 &&
         std::ranges::equal(restamp_(names), used, {}, {}, &UsedFile::stamp);
}

void Files::touch(const std::string& path, std::uint64_t offset, std::uint64_t bytes) {
  in_memory_.touch(path, offset, bytes);
  if (touched_.empty() || touched_.back() != path) touched_.push_back(path);
}

bool Files::is_unchanged(const std::string& path) const {
  const auto found = stamps_.find(path);
  if (found != stamps_.end()) return stamp_of_file(path) == found->second;
  const bool listed = listing_ && path.starts_with(listed_root_);
  return stamp_of_file(path) ==
         (listed ? listing_->stamp(std::string_view(path).substr(listed_root_.size())) : kAbsent);
}

void Files::require_unchanged() {
  const auto unchanged = [&](const std::string& path) {
    return is_unchanged(path) && in_memory_.is_unchanged(path);
  };
  const std::vector<std::string> touched = std::exchange(touched_, {});
  if (std::exchange(too_new_, false) || !std::ranges::all_of(headers_, unchanged) ||
      !std::ranges::all_of(touched, unchanged))
    throw_changed();
}

bool Files::all_unchanged() const {
  return std::ranges::all_of(all_paths(), [&](const std::string& path) { return is_unchanged(path); });
}

bool Files::is_alone_and_unchanged(const std::string& path) const {
  if (count() != 1 || searched_folder || lazy() || headers_ != std::vector{path} || !in_memory_.empty())
    return false;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  return ::fstat(file.get(), &status) == 0 && stamp_of(status) == stamps_.at(path);
}

void throw_changed() {
  throw Error(ErrorCode::changed, "the file changed after it was opened: open it again");
}

}  // namespace brickcache
