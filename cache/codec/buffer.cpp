#include "cache/codec/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <utility>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr std::size_t kLargeBytes = 2 * kMiB;  // And the size of a huge page.

struct WorkspaceState {
  Bytes memory;
  std::map<std::byte*, std::size_t> taken;
  bool in_use = false;
};

WorkspaceState& workspace_state() {
  static WorkspaceState state;
  return state;
}

}  // namespace

ConstBytes take_bytes(ConstBytes& in, std::size_t bytes) {
  if (in.size() < bytes) throw Error(ErrorCode::unreadable, "its stream ends early");
  const ConstBytes taken = in.first(bytes);
  in = in.subspan(bytes);
  return taken;
}

std::uint64_t take_little_endian(ConstBytes& in, std::size_t bytes) {
  return __builtin_bswap64(take_big_endian(in, bytes)) >> (64 - 8 * bytes);
}

std::uint64_t take_big_endian(ConstBytes& in, std::size_t bytes) {
  std::uint64_t value = 0;
  for (const std::byte byte : take_bytes(in, bytes))
    value = value << 8 | std::to_integer<std::uint64_t>(byte);
  return value;
}

Workspace::Workspace(Bytes memory) {
  workspace_state() = {memory, {}, true};
}

Workspace::~Workspace() {
  if (!workspace_state().taken.empty()) std::terminate();
  workspace_state() = {};
}

bool Workspace::in_use() {
  return workspace_state().in_use;
}

std::byte* Workspace::allocate(std::size_t bytes) {
  auto& [memory, taken, in_use] = workspace_state();
  if (!in_use || bytes < kLargeBytes) {
    auto* const start = new std::byte[bytes];
    // Fresh pages are most of the cost of a large buffer, and huge ones cost a tenth.
    if (void* aligned = start; std::align(kLargeBytes, kLargeBytes, aligned, bytes) != nullptr)
      ::madvise(aligned, round_down(bytes, kLargeBytes), MADV_HUGEPAGE);
    return start;
  }
  bytes = round_up(bytes, alignof(std::max_align_t));
  std::byte* place = memory.data();
  for (const auto& [start, length] : taken) {
    if (static_cast<std::size_t>(start - place) >= bytes) break;
    place = start + length;
  }
  if (static_cast<std::size_t>(memory.data() + memory.size() - place) < bytes)
    throw Error(ErrorCode::over_limit,
                "there is no room to decode so large a chunk: give the daemon twice the --host-memory");
  return taken.emplace(place, bytes).first->first;
}

void Workspace::free(std::byte* memory) {
  if (workspace_state().taken.erase(memory) == 0) delete[] memory;
}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  memory_ = std::move(other.memory_);
  size_ = std::exchange(other.size_, 0);
  capacity_ = std::exchange(other.capacity_, 0);
  return *this;
}

void Buffer::reserve(std::size_t bytes) {
  if (bytes <= capacity_) return;
  decltype(memory_) larger(Workspace::allocate(bytes));
  copy_bytes(*this, larger.get());
  memory_ = std::move(larger);
  capacity_ = bytes;
}

void Buffer::resize(std::size_t bytes) {
  if (bytes > capacity_) reserve(std::max(bytes, 2 * size_));
  size_ = bytes;
}

}  // namespace brickcache
