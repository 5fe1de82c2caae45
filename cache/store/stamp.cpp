#include "cache/store/stamp.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

namespace brickcache {
namespace {

// The kernel's clock ticks every 10 ms at worst; a file system that keeps whole seconds may round to 2.
constexpr std::chrono::milliseconds kTick{20};
constexpr std::chrono::milliseconds kCoarseTick{2020};

/// Unsigned: a date past 2262 wraps, and still tells states apart.
std::uint64_t nanoseconds_of(const timespec& time) {
  return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<std::uint64_t>(time.tv_nsec);
}

}  // namespace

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

Stamp stamp_of_text(std::string_view text) {
  return std::max<Stamp>(XXH3_64bits(text.data(), text.size()), kAbsent + 1);
}

Stamp stamp_of_file(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? stamp_of(status) : kAbsent;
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
