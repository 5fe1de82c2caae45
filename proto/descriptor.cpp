#include "proto/descriptor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {

Descriptor::~Descriptor() {
  if (fd_ >= 0) ::close(fd_);
}

Mapping::Mapping(const Descriptor& file, Access access) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) throw_errno("cannot size shared memory");
  size_ = static_cast<std::size_t>(status.st_size);
  const int protection = access == Access::write ? PROT_READ | PROT_WRITE : PROT_READ;
  void* address = ::mmap(nullptr, size_, protection, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) throw_errno("cannot map " + size_text(size_) + " of shared memory");
  address_ = {static_cast<std::byte*>(address), [size = size_](std::byte* at) { ::munmap(at, size); }};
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

}  // namespace brickcache
