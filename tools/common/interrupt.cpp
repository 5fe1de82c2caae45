#include "tools/common/interrupt.h"

#include <atomic>
#include <csignal>
#include <ctime>

#include "proto/error.h"

namespace brickcache {
namespace {

std::atomic<bool> signalled = false;

// `timeout` signals the process and then its group, so a second signal counts only after a while.
void note(int signal) {
  static std::atomic<std::time_t> first = 0;
  const std::time_t now = std::time(nullptr);
  if (!signalled.exchange(true)) first = now;
  if (now <= first + 1) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = note;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before{};
    ::sigaction(signal, &action, &before);
    // Under nohup, a hang-up stays ignored.
    if (signal == SIGHUP && before.sa_handler == SIG_IGN) ::sigaction(signal, &before, nullptr);
  }
}

bool interrupted() {
  return signalled;
}

void throw_if_interrupted() {
  if (interrupted()) throw Error(ErrorCode::cancelled, "cancelled");
}

}  // namespace brickcache
