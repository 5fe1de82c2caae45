#include "cache/store/cache_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <ctime>
#include <vector>

#include "proto/byte_size.h"

namespace brickcache {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLedgerName = "ledger";
constexpr std::int64_t kRecountSeconds = 600;

struct Ledger {
  std::uint64_t used_bytes = 0;
  std::uint64_t disk_share_bytes = 0;
  std::int64_t counted_at = 0;
  std::uint64_t checksum = 0;

  std::uint64_t right_checksum() const { return XXH3_64bits(this, offsetof(Ledger, checksum)); }
};

struct Stored {
  fs::path path;
  fs::file_time_type used;
  std::uint64_t bytes = 0;
};

/// Others may be deleting at the same time, so what cannot be looked at is passed over.
std::vector<Stored> entries_of(const fs::path& folder) {
  std::vector<Stored> entries;
  std::error_code gone;
  for (fs::directory_iterator entry(folder, gone), end; entry != end; entry.increment(gone)) {
    const std::uint64_t bytes = entry->file_size(gone);
    const std::uint64_t on_disk = bytes_on_disk(gone ? 1 : bytes);
    entries.push_back({entry->path(), entry->last_write_time(gone), on_disk});
  }
  return entries;
}

Ledger count_and_trim(const fs::path& root, std::uint64_t wanted_bytes, std::uint64_t limit_bytes,
                      const fs::path& own) {
  Ledger ledger{.counted_at = std::time(nullptr)};
  std::vector<Stored> volumes = entries_of(root);
  for (Stored& volume : volumes) {
    for (const Stored& entry : entries_of(volume.path)) volume.bytes += entry.bytes;
    ledger.used_bytes += volume.bytes;
  }
  std::error_code gone;
  const std::uint64_t disk_room = fs::space(root, gone).available;
  ledger.disk_share_bytes = gone ? UINT64_MAX : (ledger.used_bytes + disk_room) / 2;
  limit_bytes = std::min(limit_bytes, ledger.disk_share_bytes);

  const auto delete_from = [&](const std::vector<Stored>& victims) {
    if (ledger.used_bytes + wanted_bytes <= limit_bytes) return;
    // An eighth is left free, so that the folder is not walked again at the next write.
    for (const Stored& victim : victims) {
      if (ledger.used_bytes + wanted_bytes <= limit_bytes - limit_bytes / 8) return;
      fs::remove_all(victim.path, gone);
      ledger.used_bytes -= std::min(ledger.used_bytes, victim.bytes);
    }
  };
  std::erase_if(
      volumes, [&](const Stored& volume) { return volume.path == own || volume.path == root / kLedgerName; });
  std::ranges::sort(volumes, {}, &Stored::used);
  delete_from(volumes);
  std::vector<Stored> entries = entries_of(own);
  std::ranges::sort(entries, {}, [](const Stored& entry) {
    // Those that are being written go last.
    return std::tuple(entry.path.has_extension(), entry.path.filename().string().substr(0, 2), entry.used);
  });
  delete_from(entries);
  return ledger;
}

}  // namespace

std::uint64_t bytes_on_disk(std::uint64_t file_bytes) {
  return round_up(file_bytes, 4 * kKiB);
}

// Without a ledger, as on a full disk, each write counts the entries.
CacheLedger::CacheLedger(fs::path root)
    : root_(std::move(root)),
      file_(::open((root_ / kLedgerName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
  ::flock(file_.get(), LOCK_EX);
}

void CacheLedger::take(std::uint64_t bytes, std::uint64_t limit_bytes, const fs::path& own,
                       bool count_afresh) {
  Ledger ledger;
  const std::int64_t now = std::time(nullptr);
  if (count_afresh || ::pread(file_.get(), &ledger, sizeof ledger, 0) != sizeof ledger ||
      ledger.checksum != ledger.right_checksum() || ledger.counted_at > now ||
      ledger.counted_at < now - kRecountSeconds ||
      ledger.used_bytes + bytes > std::min(limit_bytes, ledger.disk_share_bytes))
    ledger = count_and_trim(root_, bytes, limit_bytes, own);
  ledger.used_bytes += bytes;
  ledger.checksum = ledger.right_checksum();
  if (::pwrite(file_.get(), &ledger, sizeof ledger, 0) != sizeof ledger)
    ::unlink((root_ / kLedgerName).c_str());
}

}  // namespace brickcache
