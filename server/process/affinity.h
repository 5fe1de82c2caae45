// For a daemon that a client started. It inherits that client's cores and nice value, but serves all others.
#pragma once

#include <sys/types.h>

#include <cstddef>

namespace brickcache {

/// The cores that this process could move to, whichever it is on now.
std::size_t permitted_cores();

/// Lets the daemon's threads and readers run on the client's cores too, and with as high a priority, as far
/// as the system allows.
void follow_client(pid_t client);

}  // namespace brickcache
