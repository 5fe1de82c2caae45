#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace brickcache {

/// A program that this thread started. It is killed with its owner, or with the thread.
class ChildProcess {
 public:
  /// Standard output and error go to the named files, which may be the same.
  ChildProcess(std::vector<std::string> command, const std::string& output_path,
               const std::string& error_path);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  void signal(int number) const;

  /// The exit status, or 128 plus the signal that ended it.
  int wait();
  bool running();

 private:
  void reap(int options);

  pid_t pid_ = 0;
  std::optional<int> status_;
};

/// A program in the same folder as this one.
std::string sibling_program(const std::string& name);

std::string contents_of(const std::string& path);

}  // namespace brickcache
