#include "server/process/affinity.h"

#include <fmt/format.h>
#include <sched.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "util/os/thread_team.h"

namespace brickcache {
namespace {

std::vector<pid_t> threads_of(pid_t process) {
  std::vector<pid_t> threads;
  std::error_code gone;
  for (std::filesystem::directory_iterator entry(fmt::format("/proc/{}/task", process), gone), end;
       entry != end; entry.increment(gone))
    threads.push_back(std::stoi(entry->path().filename()));
  return threads;
}

std::vector<pid_t> own_threads_and_readers() {
  std::vector<pid_t> all = threads_of(::getpid());
  std::ifstream readers("/proc/thread-self/children");
  for (pid_t reader = 0; readers >> reader;) all.push_back(reader);
  return all;
}

cpu_set_t cores_of(pid_t thread) {
  cpu_set_t cores{};
  ::sched_getaffinity(thread, sizeof cores, &cores);
  return cores;
}

}  // namespace

std::size_t permitted_cores() {
  const cpu_set_t own = cores_of(0);
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof all);
  // The kernel leaves out those that the cgroup forbids.
  ::sched_setaffinity(0, sizeof all, &all);
  const std::size_t permitted = usable_cores();
  ::sched_setaffinity(0, sizeof own, &own);
  return permitted;
}

void follow_client(pid_t client) {
  const cpu_set_t own = cores_of(0);
  cpu_set_t cores = own;
  // OpenMP may have bound each thread to a core of its own.
  for (const pid_t thread : threads_of(client)) {
    const cpu_set_t its = cores_of(thread);
    CPU_OR(&cores, &cores, &its);
  }
  errno = 0;
  const int nice = ::getpriority(PRIO_PROCESS, static_cast<id_t>(client));
  const bool more_urgent = errno == 0 && nice < ::getpriority(PRIO_PROCESS, 0);
  if (CPU_EQUAL(&cores, &own) && !more_urgent) return;
  for (const pid_t thread : own_threads_and_readers()) {
    ::sched_setaffinity(thread, sizeof cores, &cores);
    if (more_urgent) ::setpriority(PRIO_PROCESS, static_cast<id_t>(thread), nice);
  }
  if (more_urgent && nice < ::getpriority(PRIO_PROCESS, 0)) {
    spdlog::warn(
        "the system does not let the daemon leave the nice value of the job that started it (see "
        "ulimit -e): start brickcached yourself");
  }
}

}  // namespace brickcache
