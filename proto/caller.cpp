#include "proto/caller.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>

#include "proto/volume.h"

namespace brickcache {

FileIdentity FileIdentity::of(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 ? FileIdentity{path, status.st_dev, status.st_ino}
                                            : FileIdentity{path};
}

Namespaces Namespaces::of_this_thread() {
  const auto text_of = [](const char* path) {
    const FileIdentity file = FileIdentity::of(path);
    return fmt::format("{}:{} ", file.device, file.inode);
  };
  return {text_of("/proc/thread-self/ns/mnt") + text_of("/"), text_of("/proc/thread-self/ns/net")};
}

Caller Caller::naming(const std::string& path, const Namespaces& daemon) {
  const Namespaces own = Namespaces::of_this_thread();
  if (!is_url(path)) return {.other_mounts = own.mounts != daemon.mounts};
  Caller caller{.other_network = own.network != daemon.network};
  const auto take = [&](const char* name, bool is_path = false) {
    const char* value = std::getenv(name);
    if (value == nullptr || *value == '\0') return;
    std::error_code no_folder;
    caller.variables.push_back(
        fmt::format("{}={}", name, is_path ? std::filesystem::absolute(value, no_folder).string() : value));
  };
  take("SSL_CERT_FILE", true);
  for (const char* name :
       {"http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"})
    take(name);
  if (!path.starts_with("s3://")) return caller;
  take("AWS_CA_BUNDLE", true);
  for (const char* name :
       {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION",
        "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "AWS_PROFILE"})
    take(name);
  return caller;
}

std::string Caller::variable(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    for (const std::string& each : variables) {
      if (each.starts_with(std::string(name) + '=')) return each.substr(name.size() + 1);
    }
  }
  return "";
}

}  // namespace brickcache
