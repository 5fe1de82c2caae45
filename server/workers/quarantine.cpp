#include "server/workers/quarantine.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/container_hash/hash.hpp>

namespace brickcache {
namespace {

constexpr std::chrono::seconds kDebtOfALoss{5};
constexpr std::chrono::seconds kCredit = 8 * kDebtOfALoss;
constexpr std::chrono::seconds kLongestPause{30};
constexpr std::chrono::seconds kTileBan{60};

}  // namespace

Quarantine::Subject::Subject(const ReaderTask& task) : path(shown_path(task.source.spec.path)) {
  const VolumeSpec& spec = task.source.spec;
  const auto* read = std::get_if<ReaderTask::Read>(&task.order);
  if (read == nullptr) return;
  const std::size_t level = boost::hash_value(std::tuple(task.source.fingerprint.low, task.source.epoch,
                                                         spec.array, spec.time, spec.channel, task.level));
  tiles.reserve(read->steps.size());
  for (const TileStep& step : read->steps)
    tiles.push_back(boost::hash_value(std::tuple(level, step.box.lo.z, step.box.lo.y, step.box.lo.x)));
}

std::optional<ReaderOutcome> Quarantine::verdict(const Subject& subject, TimePoint now) const {
  if (debts_.empty() && suspects_.empty()) return std::nullopt;
  const auto refusal = [&](const char* cause, TimePoint until, bool crashed) {
    const auto wait = std::chrono::ceil<std::chrono::seconds>(until - now);
    return ReaderOutcome::failure(
        {ErrorCode::unreadable, fmt::format("{}, and is left alone for {} s", cause, wait.count())}, crashed);
  };
  if (const auto debt = debts_.find(subject.path); debt != debts_.end() && debt->second - kCredit > now)
    return refusal("it keeps crashing or hanging its readers", debt->second - kCredit, false);
  for (const std::uint64_t tile : subject.tiles) {
    // As after a real crash, the job's other tiles are then read one by one.
    if (const auto found = suspects_.find(tile);
        found != suspects_.end() && found->second.guilty && found->second.until > now)
      return refusal("this part of it crashed its reader", found->second.until, true);
  }
  return std::nullopt;
}

void Quarantine::note_loss(const Subject& subject, bool crashed, TimePoint now) {
  std::erase_if(debts_, [&](const auto& debt) { return debt.second <= now; });
  std::erase_if(suspects_, [&](const auto& suspect) { return suspect.second.until <= now; });
  TimePoint& debt = debts_.try_emplace(subject.path, now).first->second;
  debt = std::min(debt + kDebtOfALoss, now + kCredit + kLongestPause);
  if (!crashed) return;
  for (const std::uint64_t tile : subject.tiles) {
    const bool again = suspects_.contains(tile);
    suspects_[tile] = {now + kTileBan, again && subject.tiles.size() == 1};
  }
}

}  // namespace brickcache
