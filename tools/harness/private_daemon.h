// A daemon of one's own, for the benchmark and the tests.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/harness/child_process.h"

namespace brickcache {

/// A new folder, removed with all that is in it.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

class PrivateDaemon {
 public:
  /// Returns when it is ready. Throws, with its log, if it does not start.
  explicit PrivateDaemon(const std::vector<std::string>& options, const std::string& socket = "");
  PrivateDaemon(const PrivateDaemon&) = delete;
  PrivateDaemon& operator=(const PrivateDaemon&) = delete;
  ~PrivateDaemon();

  const std::string& socket() const { return socket_; }
  std::string log() const { return contents_of(folder_ / "log"); }
  ChildProcess& process() { return process_; }

 private:
  TemporaryFolder folder_;
  std::string socket_;
  ChildProcess process_;
};

}  // namespace brickcache
