// Finds the daemon of a GPU, or starts it. The Python package and the command line share this.
//
// The first daemon takes the default socket. One for another GPU takes a socket beside it that is named after
// the GPU's UUID, since ordinals differ from process to process.
#pragma once

#include <string>
#include <vector>

#include "client/brickcache.h"

namespace brickcache {

struct DaemonWish {
  std::string program;                 ///< The path of `brickcached`.
  std::string socket{};                ///< By default the GPU's own.
  std::string device{};                ///< As for `--device`, or a GPU's UUID. By default any.
  std::vector<std::string> options{};  ///< For a daemon that has to be started.
};

struct ReachedDaemon {
  Client client;
  bool started = false;  ///< By this call.
};

/// Any number of processes may call it at once, and one of them starts the daemon.
ReachedDaemon reach_daemon(const DaemonWish& wish);

/// "host", or the GPU's UUID.
std::string device_name_of(const Client& client);

}  // namespace brickcache
