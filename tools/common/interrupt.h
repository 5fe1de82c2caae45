// Lets Ctrl-C unwind a command, so that it cancels its requests and removes what it half wrote.
#pragma once

#include <chrono>

namespace brickcache {

/// How long a command waits before it looks for an interruption.
inline constexpr std::chrono::milliseconds kInterruptLatency{100};

/// From now on the first SIGINT, SIGTERM or SIGHUP is only noted. Another, a second or two later, ends
/// the process.
void catch_interrupts();

bool interrupted();

/// Throws `cancelled`.
void throw_if_interrupted();

}  // namespace brickcache
