#include "server/used_files.h"

namespace brickcache {

void UsedFiles::note(ReaderOutcome& outcome, const std::string& volume_name) {
  constexpr std::size_t kMaxFiles = 1 << 18;
  for (UsedFile& file : outcome.used) {
    const auto found = stamps_.find(file.name);
    if (found == stamps_.end()) {
      checkable_ = checkable_ && stamps_.size() < kMaxFiles;
      if (stamps_.size() < kMaxFiles) stamps_.emplace(std::move(file.name), file.stamp);
    } else if (found->second != file.stamp && found->second != kNoStamp && file.stamp != kNoStamp) {
      checkable_ = false;
      outcome.result = {
          {},
          std::make_shared<Error>(ErrorCode::changed,
                                  volume_name + ": it changed after it was opened: open it again")};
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
