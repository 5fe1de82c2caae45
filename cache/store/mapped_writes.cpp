#include "cache/store/mapped_writes.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <csignal>

#include "cache/store/byte_streams.h"
#include "util/os/descriptor.h"

namespace brickcache {
namespace {

Descriptor open_to_look(const std::string& path) {
  return Descriptor(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

std::uint32_t file_system_of(const Descriptor& file) {
  struct statfs system{};
  ::fstatfs(file.get(), &system);
  return static_cast<std::uint32_t>(system.f_type);
}

/// The kernel grants a read lease only to a file that has no writer. It is given back at once, so nobody is
/// kept out.
Writers ask_for_writers(const Descriptor& file) {
  // An overlay does not count mappings, and these servers refuse a lease for reasons of their own.
  const std::uint32_t system = file_system_of(file);
  if (system == OVERLAYFS_SUPER_MAGIC || system == NFS_SUPER_MAGIC || system == CIFS_SUPER_MAGIC ||
      system == SMB2_SUPER_MAGIC)
    return Writers::unknown;
  // A writer that comes meanwhile is announced by a signal. This one is ignored by default.
  ::fcntl(file.get(), F_SETSIG, SIGURG);
  if (::fcntl(file.get(), F_SETLEASE, F_RDLCK) != 0)
    return errno == EAGAIN ? Writers::some : Writers::unknown;
  ::fcntl(file.get(), F_SETLEASE, F_UNLCK);
  return Writers::none;
}

/// An overlay does not say what is below it. But a file in memory has no place on a disk and, unlike one of a
/// container's image, is younger than the boot.
bool may_be_in_memory_below(const Descriptor& file) {
  struct stat status{};
  struct sysinfo machine{};
  if (::fstat(file.get(), &status) != 0 || ::sysinfo(&machine) != 0 ||
      status.st_ctime < std::time(nullptr) - machine.uptime)
    return false;
  fiemap extents{};
  extents.fm_length = 1;
  return ::ioctl(file.get(), FS_IOC_FIEMAP, &extents) != 0;
}

std::uint64_t hash_of_piece(ByteStream& file, std::uint64_t piece, std::vector<std::byte>& buffer) {
  const std::uint64_t start = std::min(piece * ContentHashes::kPieceBytes, file.size());
  buffer.resize(std::min(ContentHashes::kPieceBytes, file.size() - start));
  file.read(start, buffer);
  return XXH3_64bits(buffer.data(), buffer.size());
}

}  // namespace

bool lives_in_memory(const std::string& path) {
  const std::uint32_t system = file_system_of(Descriptor(::open(path.c_str(), O_PATH | O_CLOEXEC)));
  if (system == OVERLAYFS_SUPER_MAGIC) return may_be_in_memory_below(open_to_look(path));
  return system == TMPFS_MAGIC || system == RAMFS_MAGIC || system == HUGETLBFS_MAGIC;
}

Writers writers_of(const std::string& path) {
  return ask_for_writers(open_to_look(path));
}

Writers expose_mapped_writes(const std::string& path) {
  const Descriptor file = open_to_look(path);
  const Writers writers = ask_for_writers(file);
  if (writers == Writers::none) return writers;
  // The second spares the disk a flush of its own cache, but does not reach the file below an overlay.
  if (file_system_of(file) == OVERLAYFS_SUPER_MAGIC) {
    ::fdatasync(file.get());
  } else {
    ::sync_file_range(file.get(), 0, 0,
                      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
  }
  return writers;
}

bool may_have_dirty_pages(std::int64_t changed_ns) {
  // By default it takes 30 s. Settings that save power go up to a few hours.
  constexpr std::chrono::hours kLongestWriteBack{24};
  return std::chrono::nanoseconds(changed_ns) >
         std::chrono::system_clock::now().time_since_epoch() - kLongestWriteBack;
}

ContentHashes::ContentHashes(std::string path) : path_(std::move(path)) {
  const auto file = open_bytes(path_);
  std::vector<std::byte> buffer;
  while (hashes_.size() * kPieceBytes < file->size())
    hashes_.push_back(hash_of_piece(*file, hashes_.size(), buffer));
}

std::uint64_t ContentHashes::whole() const {
  return XXH3_64bits(hashes_.data(), hashes_.size() * sizeof(std::uint64_t));
}

bool ContentHashes::still_holds(const std::vector<std::uint64_t>& pieces) const {
  const auto file = open_bytes(path_);
  std::vector<std::byte> buffer;
  return std::ranges::all_of(
      pieces, [&](std::uint64_t piece) { return hash_of_piece(*file, piece, buffer) == hashes_[piece]; });
}

}  // namespace brickcache
