// Bytes, and memory for those of a chunk while it is decoded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace brickcache {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

/// These advance `in`, and throw `unreadable` at its end.
ConstBytes take_bytes(ConstBytes& in, std::size_t bytes);
std::uint64_t take_big_endian(ConstBytes& in, std::size_t bytes);

/// While it lives, large buffers come out of this memory and not the heap, and must not outlive it. One that
/// finds no room there throws `over_limit`. A reader decodes on one thread.
class Workspace {
 public:
  explicit Workspace(Bytes memory);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  /// True if there is one, and so memory is short.
  static bool in_use();
  static std::byte* allocate(std::size_t bytes);
  static void free(std::byte* memory);
};

template <class T>
struct WorkspaceAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  WorkspaceAllocator() = default;
  template <class Other>
  explicit WorkspaceAllocator(WorkspaceAllocator<Other> /*other*/) {}

  static T* allocate(std::size_t count) {
    return reinterpret_cast<T*>(Workspace::allocate(count * sizeof(T)));
  }
  static void deallocate(T* memory, std::size_t /*count*/) {
    Workspace::free(reinterpret_cast<std::byte*>(memory));
  }
  static void construct(T* /*place*/) {}
  friend bool operator==(WorkspaceAllocator, WorkspaceAllocator) = default;
};

/// It is not cleared when it grows.
using Buffer = std::vector<std::byte, WorkspaceAllocator<std::byte>>;

}  // namespace brickcache
