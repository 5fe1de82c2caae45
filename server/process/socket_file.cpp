#include "server/process/socket_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <cerrno>

#include "proto/error.h"
#include "util/os/unix_socket.h"

namespace brickcache {
namespace {

std::string lock_path(const std::string& socket_path) {
  return socket_path + ".lock";
}

/// The kernel drops the lock however the daemon ends, so only a live daemon holds it.
Descriptor take_lock(const std::string& socket_path) {
  const std::string path = lock_path(socket_path);
  Descriptor lock(
      ::open(path.c_str(), O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!lock)
    throw_errno(errno == ENOENT ? "the folder of " + socket_path + " is missing" : "cannot create " + path);
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) throw_errno("cannot lock " + path);
  if (!std::filesystem::exists(socket_path)) {
    throw Error(ErrorCode::denied, "a daemon is already running for " + socket_path +
                                       ", but it is still starting or its socket was deleted: fuser on " +
                                       path + " names it");
  }
  throw Error(ErrorCode::denied,
              "a daemon is already running at " + socket_path + ": stop it, or use another --socket");
}

}  // namespace

Descriptor activated_socket() {
  const int sockets = ::sd_listen_fds(1);
  if (sockets <= 0) return {};
  if (sockets > 1 || ::sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, nullptr, 0) <= 0) {
    throw Error(ErrorCode::bad_request,
                "the socket unit must have one ListenStream, with a path, and Accept=no");
  }
  return Descriptor(SD_LISTEN_FDS_START);
}

SocketFile::SocketFile(std::string path) : path_(std::move(path)) {
  prepare_socket_folder(path_);
  struct stat status{};
  if (::lstat(path_.c_str(), &status) == 0 && !S_ISSOCK(status.st_mode)) {
    throw Error(ErrorCode::denied, path_ + " exists and is not a socket: use another --socket");
  }
  const bool answered = static_cast<bool>(connect_to(path_));
  const int refusal = errno;
  lock_ = take_lock(path_);
  if (answered)
    throw Error(ErrorCode::denied, "a program is already listening at " + path_ + ": use another --socket");
  if (refusal == ECONNREFUSED && ::unlink(path_.c_str()) != 0)
    throw_errno("cannot remove the stale socket " + path_);
  if (refusal != ECONNREFUSED && refusal != ENOENT) {
    errno = refusal;
    throw_errno("cannot use the socket " + path_, ErrorCode::denied);
  }
}

// The lock file stays: removing it would let two daemons lock two different files.
SocketFile::~SocketFile() {
  // A logout may have emptied the folder, and another daemon have taken the path since.
  struct stat own{};
  struct stat present{};
  if (::fstat(made_.get(), &own) == 0 && ::lstat(path_.c_str(), &present) == 0 &&
      own.st_dev == present.st_dev && own.st_ino == present.st_ino)
    ::unlink(path_.c_str());
}

Descriptor SocketFile::listen() {
  Descriptor socket = listen_at(path_);
  made_ = Descriptor(::open(path_.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  return socket;
}

}  // namespace brickcache
