#include "server/catalog/used_files.h"

#include <algorithm>

namespace brickcache {

Error changed_since_open(const std::string& volume_path) {
  return {ErrorCode::changed, shown_path(volume_path) + ": it changed after it was opened: open it again"};
}

void UsedFiles::after_present_reads(std::function<void()> then) {
  waiting_.emplace_back(next_read_, std::move(then));
  end_read(begin_read());
}

void UsedFiles::end_read(std::uint64_t read) {
  reads_.erase(read);
  while (!waiting_.empty() && (reads_.empty() || *reads_.begin() >= waiting_.front().first)) {
    const std::function<void()> then = std::move(waiting_.front().second);
    waiting_.pop_front();
    then();
  }
}

/// The first, and the latest that differ from each other: a background that stays as it is would prove
/// nothing.
void UsedFiles::consider_as_witness(const UsedFile& file) {
  constexpr std::size_t kWitnesses = 3;
  if (file.stamp <= kAbsent || std::ranges::count(witnesses_, file.stamp, &UsedFile::stamp) > 0) return;
  if (witnesses_.size() == kWitnesses) witnesses_.erase(witnesses_.begin() + 1);
  witnesses_.push_back(file);
}

void UsedFiles::note(ReaderOutcome& outcome, const std::string& volume_path) {
  constexpr std::size_t kMaxFiles = 1 << 18;
  if (was_written()) outcome.body = ReaderOutcome::failure(changed_since_open(volume_path)).body;
  for (UsedFile& file : outcome.used) {
    consider_as_witness(file);
    newest_ns_ = std::max(newest_ns_, file.changed_ns);
    const auto found = stamps_.find(file.name);
    if (found == stamps_.end()) {
      checkable_ = checkable_ && stamps_.size() < kMaxFiles;
      if (stamps_.size() < kMaxFiles) stamps_.emplace(std::move(file.name), file.stamp);
    } else if (found->second != file.stamp && found->second != kNoStamp && file.stamp != kNoStamp) {
      checkable_ = false;
      outcome.body = ReaderOutcome::failure(changed_since_open(volume_path)).body;
    }
  }
}

std::vector<std::vector<UsedFile>> UsedFiles::lots() const {
  constexpr std::size_t kLotFiles = 512;
  std::vector<std::vector<UsedFile>> lots;
  for (const auto& [name, stamp] : stamps_) {
    if (lots.empty() || lots.back().size() == kLotFiles) lots.emplace_back();
    lots.back().push_back({name, stamp});
  }
  return lots;
}

}  // namespace brickcache
