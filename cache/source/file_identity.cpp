#include "cache/source/file_identity.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>

#include "proto/descriptor.h"
#include "proto/error.h"

namespace brickcache {
namespace {

using namespace std::chrono_literals;

FileIdentity identity_of(const struct stat& status) {
  const auto nanoseconds = [](const timespec& time) {
    // Unsigned: a date past 2262 wraps, and still tells states apart.
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 +
                                     static_cast<std::uint64_t>(time.tv_nsec));
  };
  return {status.st_dev, status.st_ino, status.st_size, nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim)};
}

}  // namespace

FileIdentity identify(const std::string& path) {
  // Opening, unlike stat, makes a network file system refresh its attributes.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) {
    const ErrorCode code = errno == ENOENT || errno == ENOTDIR ? ErrorCode::not_found
                           : errno == EACCES                   ? ErrorCode::denied
                                                               : ErrorCode::unreadable;
    throw_errno("cannot open it", code);
  }
  if (S_ISDIR(status.st_mode)) throw Error(ErrorCode::unsupported, "it is a folder, not an HDF5 file");
  if (!S_ISREG(status.st_mode)) throw Error(ErrorCode::unsupported, "it is not a regular file");

  const FileIdentity identity = identity_of(status);
  // The kernel's clock ticks every 10 ms at worst; a file system that keeps whole seconds may round to 2.
  const std::chrono::nanoseconds tick = status.st_ctim.tv_nsec == 0 ? 2020ms : 20ms;
  const auto age =
      std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(identity.changed_ns);
  std::this_thread::sleep_for(std::min(tick - age, tick));
  return identity;
}

void expose_mapped_writes(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  ::sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
}

bool has_identity(const std::string& path, const FileIdentity& identity) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && identity_of(status) == identity;
}

}  // namespace brickcache
