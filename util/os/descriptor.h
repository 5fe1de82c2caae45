// Owners of file descriptors and of shared mappings.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "util/handle.h"

namespace brickcache {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor taken(std::move(other));
    std::swap(fd_, taken.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// A whole file, mapped shared.
class Mapping {
 public:
  enum class Access : bool { read, write };

  Mapping() = default;
  Mapping(const Descriptor& file, Access access);

  std::byte* data() const { return address_.get(); }
  std::span<std::byte> bytes() const { return {data(), size_}; }

 private:
  Handle<std::byte*> address_;
  std::size_t size_ = 0;
};

/// Memory that other processes can map. It reads as zero, and takes pages only as they are touched.
struct SharedMemory {
  SharedMemory(const char* name, std::size_t bytes);

  Descriptor file;
  Mapping mapping;
};

/// Backs part of a `SharedMemory` with pages now, huge ones where the kernel has them. Other processes then
/// map 2 MiB with one fault.
void populate(std::span<std::byte> memory);

}  // namespace brickcache
