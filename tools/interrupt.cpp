#include "tools/interrupt.h"

#include <atomic>
#include <csignal>

#include "proto/error.h"

namespace brickcache {
namespace {

std::atomic<bool> signalled = false;

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { signalled = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND) | SA_RESTART;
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
