// The daemon's claim on its socket path.
#pragma once

#include <string>

#include "proto/descriptor.h"

namespace brickcache {

class SocketFile {
 public:
  /// Replaces a socket that a dead daemon left behind. Throws if a live one has the path, or if something
  /// other than a socket is there.
  explicit SocketFile(std::string path);
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  ~SocketFile();

  /// Clients can connect from now on.
  Descriptor listen() const;

 private:
  std::string path_;
  Descriptor lock_;
};

}  // namespace brickcache
