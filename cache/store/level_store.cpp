#include "cache/store/level_store.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lz4.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>

#include "cache/codec/shuffle.h"
#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFormatFolder = "levels-1";

// Raise it whenever some file comes to be read differently, so that what was derived from it is not believed.
constexpr int kWayOfReading = 2;

struct EntryHeader {
  std::uint64_t checksum;  // Of all that follows it.
  ValueRange range;
};

}  // namespace

LevelStore::LevelStore(const CacheFolder& cache, const SourceRef& source, BrickFormat brick)
    : max_entry_bytes_(2 * sizeof(double) * std::max<std::uint64_t>(brick.voxels(), kMiB)),
      limit_bytes_(cache.limit_bytes),
      root_(cache.path / kFormatFolder) {
  const VolumeSpec& spec = source.spec;
  const std::string text = fmt::format(
      "v{} {} {} {} {} {} {} {} {} {} {} {:?} {} {}", kWayOfReading, source.fingerprint.high,
      source.fingerprint.low, source.epoch, spec.axes, spec.time, spec.channel, spec.labels, brick.size,
      brick.ghost, fmt::join(spec.shape, ","), spec.dtype, spec.offset.value_or(0), spec.array);
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  key_ = fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  folder_ = root_ / key_;
}

std::string LevelStore::chunk_name(int level, BrickCoord chunk) {
  return fmt::format("{:02}-{}-{}-{}", level, chunk.z, chunk.y, chunk.x);
}

/// In anyone else's folder, voxels could be read, or planted.
bool LevelStore::is_private() const {
  struct stat status{};
  return ::lstat(root_.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid() &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

// The names go in too, so that an entry cannot pass for another.
std::uint64_t LevelStore::checksum(const std::string& name, ConstBytes bytes) const {
  const std::string names = key_ + name;
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), XXH3_64bits(names.data(), names.size()));
}

/// Empty if the entry is missing or damaged.
std::vector<char> LevelStore::read_checked(const std::string& name) const {
  std::error_code missing;
  const std::uint64_t bytes = fs::file_size(folder_ / name, missing);
  if (!is_private() || bytes <= sizeof(EntryHeader) || bytes > max_entry_bytes_) return {};
  std::vector<char> file(bytes);
  std::ifstream(folder_ / name, std::ios::binary).read(file.data(), std::ssize(file));
  std::uint64_t expected = 0;
  std::memcpy(&expected, file.data(), sizeof expected);
  if (expected != checksum(name, std::as_bytes(std::span(file)).subspan(sizeof expected))) file.clear();
  return file;
}

bool LevelStore::has(const std::string& name) const {
  if (read_checked(name).empty()) return false;
  // The folder's time is that of its last use.
  ::utimensat(AT_FDCWD, folder_.c_str(), nullptr, 0);
  return true;
}

std::optional<ValueRange> LevelStore::load(const std::string& name, Bytes voxels, std::size_t width) const {
  const std::vector<char> file = read_checked(name);
  if (file.empty()) return std::nullopt;
  EntryHeader header{};
  std::memcpy(static_cast<void*>(&header), file.data(), sizeof header);
  std::vector<char> shuffled(voxels.size());
  const auto size = static_cast<int>(voxels.size());
  if (LZ4_decompress_safe(&file[sizeof header], shuffled.data(),
                          static_cast<int>(file.size() - sizeof header), size) != size) {
    return std::nullopt;
  }
  unshuffle(std::as_bytes(std::span(shuffled)), voxels, width);
  return header.range;
}

std::uint64_t LevelStore::save(const std::string& name, ConstBytes voxels, std::size_t width,
                               ValueRange range) const {
  std::vector<char> shuffled(voxels.size());
  shuffle(voxels, std::as_writable_bytes(std::span(shuffled)), width);
  const auto size = static_cast<int>(voxels.size());
  EntryHeader header{0, range};
  std::vector<char> file(sizeof header + LZ4_COMPRESSBOUND(size));
  file.resize(sizeof header +
              LZ4_compress_default(shuffled.data(), &file[sizeof header], size, LZ4_COMPRESSBOUND(size)));
  std::memcpy(file.data(), &header, sizeof header);
  header.checksum = checksum(name, std::as_bytes(std::span(file)).subspan(sizeof header.checksum));
  std::memcpy(file.data(), &header, sizeof header);

  // Others may have filled the disk since the last trim, and half of what is here can go.
  if (!write_entry(name, file, false) && !write_entry(name, file, true)) {
    throw Error(ErrorCode::system, "cannot keep its derived levels in " + root_.string() +
                                       ": the disk is full. Make room there, or choose another --cache-dir");
  }
  return bytes_on_disk(file.size());
}

/// False if the disk is full.
bool LevelStore::write_entry(const std::string& name, const std::vector<char>& file,
                             bool count_afresh) const {
  const std::string failure = "cannot keep its derived levels in " + root_.string() + " (see --cache-dir)";

  const auto give_up = [&](int cause) {
    if (cause == ENOSPC || cause == EDQUOT) return false;
    errno = cause;
    // The folder was deleted under us, which is allowed: the chunk counts as lost, and is made again.
    throw_errno(failure, cause == ENOENT ? ErrorCode::not_found : ErrorCode::system);
  };
  std::error_code no_folder;
  fs::create_directories(root_.parent_path(), no_folder);
  if (no_folder) return give_up(no_folder.value());
  if (::mkdir(root_.c_str(), S_IRWXU) != 0 && errno != EEXIST) return give_up(errno);
  if (!is_private()) {
    if (!fs::exists(root_, no_folder)) return give_up(ENOENT);
    throw Error(ErrorCode::denied, failure +
                                       ": it is not a folder private to this user. Make it so with chmod "
                                       "700, or use another --cache-dir");
  }
  const fs::path temporary = folder_ / fmt::format("00-{:08x}.part", std::random_device()());
  std::ofstream out;
  {
    CacheLedger ledger(root_);
    // A new folder takes a block too.
    const std::uint64_t for_folder = fs::exists(folder_, no_folder) ? 0 : bytes_on_disk(1);
    ledger.take(bytes_on_disk(file.size()) + for_folder, limit_bytes_, folder_, count_afresh);
    if (::mkdir(folder_.c_str(), S_IRWXU) != 0 && errno != EEXIST) return give_up(errno);
    out.open(temporary, std::ios::binary);
    if (!out) return give_up(errno);
    fs::resize_file(temporary, file.size(), no_folder);
  }
  out.write(file.data(), std::ssize(file));
  out.close();
  if (out && ::rename(temporary.c_str(), (folder_ / name).c_str()) == 0) return true;
  const int cause = errno;
  fs::remove(temporary, no_folder);
  return give_up(cause);
}

Descriptor LevelStore::try_lock() const {
  Descriptor folder(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return ::flock(folder.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(folder) : Descriptor();
}

void LevelStore::erase() const {
  std::error_code gone;
  if (is_private()) fs::remove_all(folder_, gone);
}

}  // namespace brickcache
