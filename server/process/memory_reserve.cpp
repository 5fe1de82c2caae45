#include "server/process/memory_reserve.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <new>
#include <string_view>

#include "proto/byte_size.h"

namespace brickcache {
namespace {

// Never touched, the pieces count against limits but take no memory.
constexpr std::size_t kPieceBytes = 8 * kMiB;
std::array<std::atomic<void*>, 8> reserve_pieces;
std::atomic<bool> reserve_is_short = false;

void give_up_a_piece() {
  for (std::atomic<void*>& piece : reserve_pieces) {
    if (void* memory = piece.exchange(nullptr)) {
      ::munmap(memory, kPieceBytes);
      reserve_is_short = true;
      return;
    }
  }
  constexpr std::string_view kLastWords =
      "error: the system gives the daemon no more memory: raise its limit, or lower --host-memory\n";
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, kLastWords.data(), kLastWords.size());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

void hold_memory_reserve() {
  reserve_is_short = true;
  refill_memory_reserve();
  std::set_new_handler(give_up_a_piece);
}

bool refill_memory_reserve() {
  if (!reserve_is_short.load(std::memory_order_relaxed)) return true;
  reserve_is_short = false;
  ::malloc_trim(0);
  std::size_t missing = 0;
  for (std::atomic<void*>& piece : reserve_pieces) {
    if (piece != nullptr) continue;
    void* memory = ::mmap(nullptr, kPieceBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED) piece = memory;
    missing += memory == MAP_FAILED ? 1 : 0;
  }
  if (missing > 0) reserve_is_short = true;
  return 2 * missing <= reserve_pieces.size();
}

}  // namespace brickcache
