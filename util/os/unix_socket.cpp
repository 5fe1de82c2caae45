#include "util/os/unix_socket.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "proto/error.h"

namespace brickcache {
namespace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

sockaddr_un address_of(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof address.sun_path) {
    throw Error(ErrorCode::bad_request, fmt::format("the socket path {} is longer than the system's {} bytes",
                                                    path, sizeof address.sun_path - 1));
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Descriptor new_socket() {
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket) throw_errno("cannot create a socket");
  return socket;
}

/// The argument of sendmsg and recvmsg, with room for one descriptor.
struct Envelope {
  Envelope(void* data, std::size_t size) : part{data, size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

std::filesystem::path default_socket_folder() {
  const std::string runtime = environment("XDG_RUNTIME_DIR");
  // A batch job inherits the variable from a login on another machine, and `su` from another user.
  struct stat status{};
  const bool usable = runtime.starts_with('/') && ::stat(runtime.c_str(), &status) == 0 &&
                      S_ISDIR(status.st_mode) && status.st_uid == ::geteuid();
  return usable ? runtime + "/brickcache" : fmt::format("/tmp/brickcache-{}", ::geteuid());
}

std::string resolve_socket_path(const std::string& chosen) {
  const std::string path = chosen.empty() ? environment("BRICKCACHE_SOCKET") : chosen;
  return path.empty() ? (default_socket_folder() / "socket").string() : path;
}

void prepare_socket_folder(const std::string& socket_path) {
  const std::string folder = default_socket_folder();
  if (std::filesystem::path(socket_path).parent_path() != folder) return;
  struct stat status{};
  if ((::mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) || ::lstat(folder.c_str(), &status) != 0) {
    throw_errno("cannot create " + folder);
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw Error(ErrorCode::denied,
                folder + " is not a folder private to this user: remove it, or use --socket");
  }
}

Descriptor connect_to(const std::string& path) {
  const sockaddr_un address = address_of(path);
  Descriptor socket = new_socket();
  const timeval patience{kSilenceTimeout.count(), 0};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  if (TEMP_FAILURE_RETRY(::connect(socket.get(), generic, sizeof address)) != 0) return {};
  return socket;
}

Descriptor listen_at(const std::string& path) {
  const sockaddr_un address = address_of(path);
  Descriptor socket = new_socket();
  // Nobody can connect before listen(), so the mode is in place in time.
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::chmod(path.c_str(), S_IRUSR | S_IWUSR) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    throw_errno("cannot listen at " + path);
  }
  return socket;
}

ucred peer_credentials(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    throw_errno("cannot learn who is at the other end of the socket");
  }
  return peer;
}

bool send_all(int socket, std::span<const std::byte> bytes, int attached) {
  while (!bytes.empty()) {
    Envelope envelope(const_cast<std::byte*>(bytes.data()), bytes.size());
    if (attached >= 0) {
      auto* rights = reinterpret_cast<cmsghdr*>(envelope.control.data());
      rights->cmsg_len = CMSG_LEN(sizeof attached);
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(rights), &attached, sizeof attached);
    } else {
      envelope.header.msg_controllen = 0;
    }
    const ssize_t sent = TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL));
    if (sent < 0) return false;
    bytes = bytes.subspan(static_cast<std::size_t>(sent));
    attached = -1;
  }
  return true;
}

ssize_t receive_some(int socket, std::span<std::byte> into, Descriptor& attached) {
  Envelope envelope(into.data(), into.size());
  const ssize_t received = TEMP_FAILURE_RETRY(::recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC));
  const cmsghdr* rights = received > 0 ? CMSG_FIRSTHDR(&envelope.header) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    attached = Descriptor(fd);
  }
  return received;
}

}  // namespace brickcache
