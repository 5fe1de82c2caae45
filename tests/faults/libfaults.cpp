// Preloaded into a daemon and its readers, it fails the C library's calls as the fault switch says.
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstring>

#include "tests/faults/fault_switch.h"

using brickcache::test::Call;
using brickcache::test::Trap;

namespace {

brickcache::test::FaultSwitch* faults = nullptr;
Call own_allocation = Call::daemon_allocation;

/// For a process that has no death signal. It gives up in the end, in case its test has been killed.
template <class Condition>
void wait_while(Condition condition) {
  for (int waited_ms = 0; waited_ms < 300'000 && condition(); waited_ms += 2) ::usleep(2000);
}

[[gnu::constructor]] void attach(int argc, char** argv) {
  const bool is_reader = argc > 1 && std::strcmp(argv[1], "--reader") == 0;
  if (is_reader) own_allocation = Call::reader_allocation;
  faults = brickcache::test::map_fault_switch();
  if (!is_reader || faults == nullptr || !faults->hold_starting_readers) return;
  faults->held_reader = ::getpid();
  wait_while([] { return faults->hold_starting_readers.load(); });
}

void keep_descriptors_open_while_trapped() {
  if (::fork() != 0) return;
  wait_while([] { return faults->trap != Trap::none; });
  ::_exit(0);
}

bool fails(Call kind, int cause) {
  if (faults == nullptr || !faults->fails(kind)) return false;
  errno = cause;
  return true;
}

/// The log is left alone.
bool transfer_fails(int fd, Call of_file, Call of_socket) {
  struct stat status{};
  if (faults == nullptr || faults->call == Call::none || fd <= STDERR_FILENO || ::fstat(fd, &status) != 0)
    return false;
  return S_ISSOCK(status.st_mode) ? fails(of_socket, ENOBUFS)
                                  : S_ISREG(status.st_mode) && fails(of_file, EIO);
}

bool read_fails(int fd) {
  return transfer_fails(fd, Call::file_read, Call::receive);
}
bool write_fails(int fd) {
  return transfer_fails(fd, Call::file_write, Call::send);
}

void spring_trap(int fd, std::uint64_t end) {
  struct stat status{};
  if (faults == nullptr || faults->trap == Trap::none || ::fstat(fd, &status) != 0 ||
      status.st_ino != faults->trap_inode || end <= faults->trap_byte)
    return;
  // Not a fault that a sanitizer would report, or that leaves a core.
  if (faults->trap == Trap::crash) ::raise(SIGKILL);
  ++faults->hanging;
  while (faults->trap == Trap::hang) ::usleep(2000);
  --faults->hanging;
}

}  // namespace

#define NEXT(name) reinterpret_cast<decltype(&(name))>(::dlsym(RTLD_NEXT, #name))

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name,readability-identifier-naming)
extern "C" {

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);

void* malloc(size_t bytes) noexcept {
  return fails(own_allocation, ENOMEM) ? nullptr : __libc_malloc(bytes);
}
void* calloc(size_t count, size_t bytes) noexcept {
  return fails(own_allocation, ENOMEM) ? nullptr : __libc_calloc(count, bytes);
}
void* realloc(void* old, size_t bytes) noexcept {
  return bytes > 0 && fails(own_allocation, ENOMEM) ? nullptr : __libc_realloc(old, bytes);
}

ssize_t pread(int fd, void* out, size_t bytes, off_t offset) {
  spring_trap(fd, static_cast<std::uint64_t>(offset) + bytes);
  return read_fails(fd) ? -1 : NEXT(pread)(fd, out, bytes, offset);
}
ssize_t pread64(int fd, void* out, size_t bytes, off_t offset) {
  return pread(fd, out, bytes, offset);
}
ssize_t read(int fd, void* out, size_t bytes) {
  return read_fails(fd) ? -1 : NEXT(read)(fd, out, bytes);
}
ssize_t readv(int fd, const iovec* parts, int count) {
  return read_fails(fd) ? -1 : NEXT(readv)(fd, parts, count);
}
ssize_t recvmsg(int fd, msghdr* message, int flags) {
  return read_fails(fd) ? -1 : NEXT(recvmsg)(fd, message, flags);
}

ssize_t write(int fd, const void* in, size_t bytes) {
  // Signal handlers call it, and `dlsym` takes a lock.
  return write_fails(fd) ? -1 : ::syscall(SYS_write, fd, in, bytes);
}
ssize_t writev(int fd, const iovec* parts, int count) {
  return write_fails(fd) ? -1 : NEXT(writev)(fd, parts, count);
}
ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  return write_fails(fd) ? -1 : NEXT(sendmsg)(fd, message, flags);
}
int mkdir(const char* path, mode_t mode) noexcept {
  return fails(Call::file_write, EIO) ? -1 : NEXT(mkdir)(path, mode);
}
int rename(const char* from, const char* to) noexcept {
  return fails(Call::file_write, EIO) ? -1 : NEXT(rename)(from, to);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return fails(Call::descriptor, EMFILE) ? -1 : ::openat(AT_FDCWD, path, flags, mode);
}
int open64(const char* path, int flags, ...) __attribute__((alias("open")));

int accept4(int fd, sockaddr* address, socklen_t* size, int flags) {
  // Once at most: a real lack of descriptors ends when the daemon gives up its spare one.
  return faults != nullptr && faults->countdown >= 0 && fails(Call::descriptor, EMFILE)
             ? -1
             : NEXT(accept4)(fd, address, size, flags);
}
int socketpair(int domain, int type, int protocol, int* ends) noexcept {
  return fails(Call::descriptor, EMFILE) ? -1 : NEXT(socketpair)(domain, type, protocol, ends);
}
int epoll_ctl(int epoll, int operation, int fd, epoll_event* event) noexcept {
  return operation == EPOLL_CTL_ADD && fails(Call::descriptor, ENOSPC)
             ? -1
             : NEXT(epoll_ctl)(epoll, operation, fd, event);
}
int posix_spawn(pid_t* pid, const char* path, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment) {
  if (faults != nullptr && faults->hold_starting_readers) keep_descriptors_open_while_trapped();
  return fails(Call::descriptor, EAGAIN)
             ? EAGAIN
             : NEXT(posix_spawn)(pid, path, actions, attributes, arguments, environment);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name,readability-identifier-naming)
