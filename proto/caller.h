// What a path or a URL means depends on the process that names it. This is what the daemon is told of that.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace brickcache {

/// Equal for two processes if each path, or each address, leads them to the same place.
struct Namespaces {
  std::string mounts;
  std::string network;

  static Namespaces of_this_thread();
};

struct Caller {
  /// For a URL: "NAME=value" of each variable that says where it leads, or who asks. They hold credentials.
  std::vector<std::string> variables{};
  bool other_mounts = false;
  bool other_network = false;

  /// This thread, as it names `path` to a daemon.
  static Caller naming(const std::string& path, const Namespaces& daemon);

  /// The first of these that is set, or "".
  std::string variable(std::initializer_list<std::string_view> names) const;

  friend auto operator<=>(const Caller&, const Caller&) = default;
};

/// Which file a path leads to. Both numbers are 0 if it leads to none.
struct FileIdentity {
  std::string path;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;

  static FileIdentity of(const std::string& path);
};

}  // namespace brickcache
