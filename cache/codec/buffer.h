// Bytes, and memory for those of a chunk while it is decoded.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace brickcache {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

/// Returns the end of the copy. GCC 12's `std::ranges::copy` would go byte by byte.
inline std::byte* copy_bytes(ConstBytes from, std::byte* to) {
  return std::copy_n(from.data(), from.size(), to);
}

/// These advance `in`, and throw `unreadable` at its end.
ConstBytes take_bytes(ConstBytes& in, std::size_t bytes);
std::uint64_t take_big_endian(ConstBytes& in, std::size_t bytes);
std::uint64_t take_little_endian(ConstBytes& in, std::size_t bytes);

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

/// Bytes that are not cleared.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t bytes) { resize(bytes); }
  explicit Buffer(ConstBytes bytes) : Buffer(bytes.size()) { copy_bytes(bytes, data()); }
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer() = default;

  std::byte* data() { return memory_.get(); }
  const std::byte* data() const { return memory_.get(); }
  std::byte* begin() { return data(); }
  const std::byte* begin() const { return data(); }
  std::byte* end() { return data() + size_; }
  const std::byte* end() const { return data() + size_; }
  std::byte& operator[](std::size_t at) { return data()[at]; }
  const std::byte& operator[](std::size_t at) const { return data()[at]; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  /// Both keep the bytes that are there, as far as they fit.
  void resize(std::size_t bytes);
  void reserve(std::size_t bytes);

 private:
  struct Free {
    void operator()(std::byte* memory) const { Workspace::free(memory); }
  };

  std::unique_ptr<std::byte, Free> memory_;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace brickcache
