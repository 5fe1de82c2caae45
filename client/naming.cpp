#include "client/naming.h"

#include <fmt/format.h>

#include <filesystem>

#include "proto/volume.h"

namespace brickcache {
namespace {

constexpr const char* kOtherMounts =
    "this process has other mounts than the daemon, as in a container or a batch job. Mount the same files "
    "at the same paths, or give it a daemon of its own with $BRICKCACHE_SOCKET";

}  // namespace

std::string name_for_daemon(const std::string& path) {
  if (is_url(path)) return path;
  std::error_code failure;
  std::filesystem::path whole = std::filesystem::absolute(path, failure);
  const std::string plain = whole.lexically_normal();
  if (plain.starts_with("/proc/") || plain.starts_with("/dev/fd/") || plain.starts_with("/dev/std"))
    whole = std::filesystem::canonical(whole, failure);
  if (failure)
    throw Error(ErrorCode::bad_request,
                fmt::format("'{}' is not a usable path: {}", path, failure.message()));
  return whole;
}

void require_same_files(const std::vector<FileIdentity>& of_the_daemon) {
  for (const FileIdentity& file : of_the_daemon) {
    if (FileIdentity::of(file.path) != file)
      throw Error(ErrorCode::denied,
                  fmt::format("{} is not the same file for the daemon: {}", file.path, kOtherMounts));
  }
}

Error explained(const Error& refusal, const std::string& path, const Caller& caller) {
  const bool unseen =
      caller.other_mounts && refusal.code() == ErrorCode::not_found && FileIdentity::of(path).inode != 0;
  return unseen ? Error(refusal.code(), fmt::format("{}\nNote that {}", refusal.what(), kOtherMounts))
                : refusal;
}

}  // namespace brickcache
