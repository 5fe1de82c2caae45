// Runs `brickcached` until it has printed its device, or has detached.
#pragma once

#include "client/launch/launcher.h"

namespace brickcache {

/// "host", or the UUID of the GPU that the wish means to this process. Another process finds it out, so that
/// this one stays free of CUDA and can still fork.
std::string identify_device(const DaemonWish& wish);

/// Returns when it is ready. Its log is beside its socket, and is in the error if it does not start.
void start_daemon(const DaemonWish& wish, const std::string& socket, bool is_default_socket);

}  // namespace brickcache
