#include "util/os/mapping.h"

#include <fcntl.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <memory>
#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {

constexpr std::size_t kHugePageBytes = 2 * kMiB;

Mapping::Mapping(const Descriptor& file, Access access) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) throw_errno("cannot size shared memory");
  size_ = static_cast<std::size_t>(status.st_size);
  const int protection = access == Access::write ? PROT_READ | PROT_WRITE : PROT_READ;
  // A huge page is mapped whole only at an address that is aligned as its place in the file is.
  const std::size_t span = size_ + kHugePageBytes;
  void* room = ::mmap(nullptr, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) throw_errno("cannot map " + size_text(size_) + " of shared memory");
  void* address = room;
  std::size_t space = span;
  std::align(kHugePageBytes, size_, address, space);
  address_ = {static_cast<std::byte*>(address), [room, span](std::byte* /*start*/) { ::munmap(room, span); }};
  if (::mmap(address, size_, protection, MAP_SHARED | MAP_FIXED, file.get(), 0) == MAP_FAILED)
    throw_errno("cannot map " + size_text(size_) + " of shared memory");
  // A core dump has no use for gigabytes of voxels.
  ::madvise(address, size_, MADV_DONTDUMP);
}

SharedMemory::SharedMemory(const char* name, std::size_t bytes)
    : file(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    throw_errno("cannot create " + size_text(bytes) + " of shared memory");
  }
  mapping = Mapping(file, Mapping::Access::write);
}

Descriptor SharedMemory::open_read_only() const {
  Descriptor again(::open(("/proc/self/fd/" + std::to_string(file.get())).c_str(), O_RDONLY | O_CLOEXEC));
  if (!again) throw_errno("cannot reopen shared memory for reading");
  return again;
}

void populate(std::span<std::byte> memory) {
  // Shared memory is seldom huge by default, but can be made so wherever it has a page already.
  void* first = memory.data();
  std::size_t space = memory.size();
  if (std::align(kHugePageBytes, kHugePageBytes, first, space) != nullptr) {
    space = round_down(space, kHugePageBytes);
    for (std::size_t at = 0; at < space; at += kHugePageBytes)
      ::madvise(static_cast<std::byte*>(first) + at, 1, MADV_POPULATE_WRITE);
    // It passes over the pages that a reader is faulting in just then.
    for (int tries = 0; tries < 4 && ::madvise(first, space, MADV_COLLAPSE) != 0;) ++tries;
  }
  ::madvise(memory.data(), memory.size(), MADV_POPULATE_WRITE);
}

}  // namespace brickcache
