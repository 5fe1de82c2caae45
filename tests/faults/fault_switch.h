// The one seam through which faults enter a real daemon and its readers: a struct in a file that the test and
// they all map. libfaults, which is preloaded, and the stand-in for the CUDA driver ask it before each call.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>

namespace brickcache::test {

enum class Call : std::uint8_t {
  none,
  file_read,
  file_write,  ///< With making folders and renaming.
  daemon_allocation,
  reader_allocation,
  send,
  receive,
  descriptor,  ///< Whatever makes or watches one, and starting a process.
  gpu_copy,    ///< With the wait for it.
  gpu_pin,
  gpu_kernels,
  gpu_any,
};

enum class Trap : std::uint8_t { none, crash, hang };

struct FaultSwitch {
  /// Makes one call of this kind fail after `passes` have succeeded, or all from then on.
  void arm(Call kind, std::int64_t passes = 0, bool for_good = false) {
    countdown = passes;
    lasting = for_good;
    failures = 0;
    call = kind;
  }

  bool fails(Call kind) {
    if (call != kind) return false;
    const std::int64_t left = countdown--;
    if (left > 0 || (left < 0 && !lasting)) return false;
    ++failures;
    return true;
  }

  std::atomic<Call> call;
  std::atomic<std::int64_t> countdown;
  std::atomic<bool> lasting;
  std::atomic<std::int64_t> failures;

  /// For a read of this file that ends past this byte. A hang lasts until the trap is lifted.
  std::atomic<Trap> trap;
  std::atomic<std::uint64_t> trap_inode;
  std::atomic<std::uint64_t> trap_byte;

  /// A reader that starts meanwhile gives its id and waits before `main`. The daemon's end of its socket
  /// stays open until the trap is lifted, as it does while a killed daemon's last thread frees its memory.
  std::atomic<bool> hold_starting_readers;
  std::atomic<pid_t> held_reader;

  std::atomic<bool> hold_gpu_copies;
  std::atomic<std::int64_t> hanging;
};

inline constexpr const char* kFaultsVariable = "BRICKCACHE_TEST_FAULTS";

/// Null in a process that the test has not named the file to.
inline FaultSwitch* map_fault_switch() {
  const char* path = std::getenv(kFaultsVariable);
  if (path == nullptr) return nullptr;
  const int file = ::open(path, O_RDWR | O_CLOEXEC);
  void* memory = ::mmap(nullptr, sizeof(FaultSwitch), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  ::close(file);
  return memory == MAP_FAILED ? nullptr : static_cast<FaultSwitch*>(memory);
}

}  // namespace brickcache::test
