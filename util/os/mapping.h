// Owners of shared mappings.
#pragma once

#include <cstddef>
#include <span>
#include "util/handle.h"
#include "util/os/descriptor.h"

namespace brickcache {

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

  Descriptor open_read_only() const;

  Descriptor file;
  Mapping mapping;
};

/// Backs part of a `SharedMemory` with pages now, huge ones where the kernel has them. Other processes then
/// map 2 MiB with one fault.
void populate(std::span<std::byte> memory);

}  // namespace brickcache
