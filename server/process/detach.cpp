#include "server/process/detach.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <tuple>

#include "proto/error.h"

namespace brickcache {

std::function<void()> detach() {
  ::closefrom(STDERR_FILENO + 1);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot detach");
  const pid_t child = ::fork();
  if (child < 0) throw_errno("cannot detach");
  ::close(ends[child == 0 ? 0 : 1]);
  if (child == 0) {
    ::setsid();
    if (::chdir("/") != 0) throw_errno("cannot detach");
    return [ready = ends[1]] {
      std::ignore = ::write(ready, "", 1);
      ::close(ready);
    };
  }
  char sign = 0;
  if (TEMP_FAILURE_RETRY(::read(ends[0], &sign, 1)) == 1) std::_Exit(EXIT_SUCCESS);
  int status = 0;
  const bool exited = ::waitpid(child, &status, 0) == child && WIFEXITED(status);
  std::_Exit(exited ? WEXITSTATUS(status) : EXIT_FAILURE);
}

}  // namespace brickcache
