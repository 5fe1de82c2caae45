#include "client/link/naming.h"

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
  if (path.find("://") < path.find('/') && FileIdentity::of(path).inode == 0) {
    throw Error(ErrorCode::bad_request,
                "a URL must start with http://, https:// or s3://. Leave out a prefix such as precomputed:// "
                "or file://, "
                "and write gs://BUCKET as https://storage.googleapis.com/BUCKET");
  }
  std::error_code failure;
  std::filesystem::path whole = std::filesystem::absolute(path, failure);
  const std::string plain = whole.lexically_normal();
  if (plain.starts_with("/proc/") || plain.starts_with("/dev/fd/") || plain.starts_with("/dev/std")) {
    whole = std::filesystem::canonical(whole, failure);
    // Another process's root, for one, is a link that does not lead where it says.
    if (!failure && !std::filesystem::equivalent(path, whole, failure))
      throw Error(ErrorCode::denied, fmt::format("{} is not the same file for the daemon: it would open {}",
                                                 path, whole.string()));
  }
  if (failure)
    throw Error(ErrorCode::bad_request,
                fmt::format("'{}' is not a usable path: {}", path, failure.message()));
  return whole;
}

void require_same_files(const std::vector<FileIdentity>& of_the_daemon, const std::string& resolved) {
  if (of_the_daemon.empty()) return;
  // A container may have a folder mounted where the daemon has a link to it.
  std::filesystem::path own_folder = std::filesystem::path(of_the_daemon[0].path).lexically_normal();
  std::filesystem::path its_folder = resolved;
  if (!own_folder.has_filename()) own_folder = own_folder.parent_path();
  while (its_folder.has_relative_path() && its_folder.filename() == own_folder.filename()) {
    its_folder = its_folder.parent_path();
    own_folder = own_folder.parent_path();
  }
  for (const FileIdentity& file : of_the_daemon) {
    const auto is_at = [&](const std::string& path) {
      const FileIdentity own = FileIdentity::of(path);
      return own.device == file.device && own.inode == file.inode;
    };
    const auto below = std::filesystem::path(file.path).lexically_relative(its_folder);
    if (!is_at(file.path) &&
        (&file == of_the_daemon.data() || !is_at(below == "." ? own_folder : own_folder / below)))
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
