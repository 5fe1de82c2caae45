#include "tools/harness/private_daemon.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "proto/error.h"

namespace brickcache {
namespace {

std::vector<std::string> daemon_command(const std::string& socket, const std::string& cache_folder,
                                        const std::vector<std::string>& options) {
  std::vector<std::string> command{sibling_program("brickcached"), "--socket", socket};
  command.insert(command.end(), options.begin(), options.end());
  if (std::ranges::count(options, "--config") == 0) command.insert(command.end(), {"--config", "/dev/null"});
  if (std::ranges::count(options, "--cache-dir") == 0)
    command.insert(command.end(), {"--cache-dir", cache_folder});
  return command;
}

}  // namespace

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent) : path_(parent / "brickcache-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) throw_errno("cannot create a folder in " + parent.string());
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

PrivateDaemon::PrivateDaemon(const std::vector<std::string>& options, const std::string& socket)
    : socket_(socket.empty() ? folder_ / "socket" : socket),
      process_(daemon_command(socket_, folder_ / "cache", options), folder_ / "log", folder_ / "log") {
  while (log().find("ready at") == std::string::npos) {
    if (!process_.running()) throw Error(ErrorCode::disconnected, "the daemon did not start:\n" + log());
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

PrivateDaemon::~PrivateDaemon() {
  process_.signal(SIGTERM);
  process_.wait();
}

}  // namespace brickcache
