#include "client/reading/host_arena.h"

#include <atomic>
#include <utility>

namespace brickcache {
namespace {

constexpr std::size_t kMaxPlaces = 1 << 16;
constexpr std::chrono::milliseconds kReportPeriod{50};

}  // namespace

HostArena::HostArena(const Descriptor& arena, const wire::WelcomeT& welcome)
    : mapping_(arena, Mapping::Access::read),
      seals_offset_(welcome.seals_offset),
      seal_span_bytes_(welcome.seal_span_bytes),
      first_device_place_(welcome.first_device_place),
      device_tiles_offset_(welcome.device_tiles_offset) {}

std::size_t HostArena::KeyHash::operator()(const Key& key) const {
  std::uint64_t hash = key.volume << 8 | key.level;
  for (int i = 0; i < kAxes; ++i) {
    hash = (hash + static_cast<std::uint64_t>(key.cell.lo[i] + (key.cell.hi[i] << 28))) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return hash;
}

bool HostArena::is_intact(const Place& place) const {
  if (place.seal == 0) return true;
  auto* seals = reinterpret_cast<std::uint64_t*>(mapping_.data() + seals_offset_);
#ifndef __SANITIZE_THREAD__
  // The loads of the copy must not be put off until after this one.
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
  return std::atomic_ref(seals[place.offset / seal_span_bytes_]).load(std::memory_order_acquire) ==
         place.seal;
}

std::vector<std::optional<HostArena::Place>> HostArena::recall(Source source,
                                                               std::span<const Round::Cell> cells) {
  std::vector<std::optional<Place>> found(cells.size());
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    auto known = places_.find({source.volume, source.level, cells[i].box});
    if (known == places_.end() || !is_intact(known->second.place)) continue;
    const Place& place = found[i].emplace(known->second.place);
    if (place.seal != 0 && std::exchange(known.value().told_in, report_) != report_)
      uses_.emplace_back(place.offset, place.seal);
  }
  return found;
}

void HostArena::remember(Source source, const VoxelBox& cell, const Place& place) {
  const std::scoped_lock lock(mutex_);
  if (places_.size() == kMaxPlaces) places_.clear();
  places_.insert_or_assign({source.volume, source.level, cell}, Known{place, report_});
}

std::vector<wire::Place> HostArena::take_uses(bool now) {
  const std::scoped_lock lock(mutex_);
  const auto time = std::chrono::steady_clock::now();
  if (!now && time < next_report_ && uses_.size() < kMaxBorrowedBoxes) return {};
  next_report_ = time + kReportPeriod;
  ++report_;
  return std::exchange(uses_, {});
}

}  // namespace brickcache
