#include "cache/store/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <set>
#include <thread>

#include "proto/error.h"
#include "proto/request.h"
#include "util/os/descriptor.h"

namespace brickcache {
namespace {

// The kernel's clock ticks every 10 ms at worst; a file system that keeps whole seconds may round to 2.
constexpr std::chrono::milliseconds kTick{20};
constexpr std::chrono::milliseconds kCoarseTick{2020};

constexpr std::size_t kMaxIdentifiedFiles = 2048;

/// Unsigned: a date past 2262 wraps, and still tells states apart.
std::uint64_t nanoseconds_of(const timespec& time) {
  return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<std::uint64_t>(time.tv_nsec);
}

std::int64_t changed_ns_of(const struct stat& status) {
  return static_cast<std::int64_t>(nanoseconds_of(status.st_ctim));
}

/// Unlike the modification time, no program can set the status-change time back.
Stamp stamp_of(const struct stat& status) {
  const std::array<std::uint64_t, 5> state{status.st_dev, status.st_ino,
                                           static_cast<std::uint64_t>(status.st_size),
                                           nanoseconds_of(status.st_mtim), nanoseconds_of(status.st_ctim)};
  return stamp_of_text({reinterpret_cast<const char*>(state.data()), sizeof state});
}

void wait_out_tick(const struct stat& status) {
  const std::chrono::nanoseconds tick = status.st_ctim.tv_nsec == 0 ? kCoarseTick : kTick;
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(nanoseconds_of(status.st_ctim));
  // A clock that is far ahead cannot be waited for, file after file.
  if (age > -tick) std::this_thread::sleep_for(std::min(tick - age, tick));
}

}  // namespace

Stamp stamp_of_text(std::string_view text) {
  return std::max<Stamp>(XXH3_64bits(text.data(), text.size()), kAbsent + 1);
}

Stamp stamp_of_file(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? stamp_of(status) : kAbsent;
}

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

void Files::expose_mapped_writes() const {
  for (const std::string& path : recent_) brickcache::expose_mapped_writes(path);
}

std::vector<FileIdentity> Files::identities() const {
  std::set<std::string> folders;
  for (const auto& [path, stamp] : stamps_) folders.insert(path.substr(0, path.rfind('/') + 1));
  std::vector<FileIdentity> identities;
  std::size_t bytes = 0;
  const auto add = [&](const std::string& path) {
    bytes += path.size() + 48;
    if (bytes < kMaxMessageBytes / 4) identities.push_back(FileIdentity::of(path));
  };
  std::ranges::for_each(headers_, add);
  // A file that is mounted by itself lies in another folder, so folders only stand in for files.
  if (stamps_.size() > kMaxIdentifiedFiles) std::ranges::for_each(folders, add);
  for (const auto& [path, stamp] : stamps_) add(path);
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
  return stamp_of_file(path) == (found == stamps_.end() ? kAbsent : found->second);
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
  return std::ranges::all_of(stamps_, [&](const auto& file) { return is_unchanged(file.first); });
}

void throw_changed() {
  throw Error(ErrorCode::changed, "the file changed after it was opened: open it again");
}

std::int64_t settled_time_ns() {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  std::this_thread::sleep_for(kTick);
  return now.count();
}

std::int64_t changed_time_ns(const std::string& root, const std::string& key) {
  const std::string path = root + key;
  std::int64_t moved_ns = 0;
  std::int64_t last_ns = 0;
  for (std::size_t end = root.size() - 1;; end = path.find('/', end + 1)) {
    const std::string step = path.substr(0, end);
    struct stat status{};
    if (::lstat(step.c_str(), &status) != 0) break;
    std::int64_t own_ns = changed_ns_of(status);
    // A rename marks both what is moved and its new folder. A new file in a folder marks only the folder.
    moved_ns = std::max(moved_ns, std::min(own_ns, last_ns));
    if (S_ISLNK(status.st_mode) && ::stat(step.c_str(), &status) == 0)
      own_ns = std::max(own_ns, changed_ns_of(status));
    last_ns = own_ns;
    if (end == std::string::npos) break;
  }
  return std::max(moved_ns, last_ns);
}

}  // namespace brickcache
