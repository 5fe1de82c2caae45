// The daemon's claim on its socket path.
#pragma once

#include <string>

#include "util/os/descriptor.h"

namespace brickcache {

/// The socket that systemd listens at for us, if it does. It stays systemd's to remove.
Descriptor activated_socket();

class SocketFile {
 public:
  /// Replaces a socket that a dead daemon left behind. Throws if a live one has the path, or if something
  /// other than a socket is there.
  explicit SocketFile(std::string path);
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  ~SocketFile();

  /// Clients can connect from now on.
  Descriptor listen();

 private:
  std::string path_;
  Descriptor lock_;
  Descriptor made_;  // Keeps the socket file's inode number from passing to a successor's.
};

}  // namespace brickcache
