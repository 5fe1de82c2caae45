#include "client/reading/resident.h"

namespace brickcache {
namespace {

// After that, sending the voxels again is likely to be quicker.
constexpr std::chrono::milliseconds kQuotaPatience{100};

}  // namespace

wire::Bricks Resident::box_of(HostArena::Source source, const BrickBox& bricks) {
  const auto first = [&](int axis) { return static_cast<std::uint32_t>(bricks.lo[axis]); };
  const auto count = [&](int axis) { return static_cast<std::uint16_t>(bricks.shape()[axis]); };
  return {source.volume, first(0), first(1), first(2), count(0), count(1), count(2), source.level};
}

Resident::Resident(DaemonLink& link, const wire::LookUpT& wanted, CudaStream stream)
    : link_(link), stream_(stream), found_(link.ask<wire::FoundT>(wanted)) {
  if (found_.crowded) {
    if (found_.lease != 0) link.release({found_.lease});
    link.await_releases(std::chrono::steady_clock::now() + kQuotaPatience);
    found_ = link.ask<wire::FoundT>(wanted);
  }
  std::size_t count = 0;
  for (const wire::Bricks& box : wanted.boxes)
    count += std::size_t{box.planes()} * box.rows() * box.columns();
  if (found_.offsets.size() != count)
    throw Error(ErrorCode::protocol, "the daemon looked up other bricks than it was asked for");
}

Resident::~Resident() {
  try {
    if (found_.lease != 0) link_.release_after(link_.pool().fence(stream_), {found_.lease});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // They stay leased until the connection closes.
  }
}

}  // namespace brickcache
