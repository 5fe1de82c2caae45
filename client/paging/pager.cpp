#include "client/paging/pager.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/volume_state.h"

namespace brickcache {
namespace {

// Past this, a float no longer tells a voxel from its neighbour.
constexpr std::int64_t kLongestAxis = std::int64_t{1} << 22;

}  // namespace

DaemonLink& Pager::link_of(const Volume& volume) {
  return *volume.state_->link;
}

Pager::Pager(const Volume& volume, Shelf shelf)
    : volume_(volume),
      link_(link_of(volume)),
      registration_(link_.count_view()),
      bricks_(volume, std::move(shelf)) {
  const VoxelCoord shape = volume.info().levels[0].shape;
  if (std::max({shape.z, shape.y, shape.x}) > kLongestAxis ||
      volume.info().levels.size() > shading::bc_most_levels) {
    throw Error(ErrorCode::over_limit,
                fmt::format("a view has at most {} voxels along an axis, and {} levels", kLongestAxis,
                            shading::bc_most_levels));
  }
  if (link_.daemon().device.pool_bytes / 256 >= shading::bc_no_voxels)
    throw Error(ErrorCode::over_limit, "a view needs a daemon with under 1 TiB of --gpu-memory");
  if (link_.daemon().brick.ghost == 0)
    throw Error(ErrorCode::unsupported, "rendering needs a ghost layer: start the daemon without --ghost 0");
}

Pager::~Pager() {
  link_.view_bytes -= counted_bytes_;
}

void Pager::release_after(std::span<Lease> leases, CudaStream stream) {
  // Only a lease whose pointer was taken waits.
  if (!leases.empty()) leases.front().data();
  release_all(leases, stream);
}

void Pager::ask_for_preview(const DaemonLink::Inbox& inbox) {
  wire::GetPreviewT message;
  message.volume = volume_.state_->handle.get();
  link_.send(encode(inbox.id(), message));
}

std::int64_t Pager::brick_bytes() const {
  return static_cast<std::int64_t>(link_.daemon().brick.voxels() * width_of(volume_.info().type));
}

void Pager::count_leases() {
  const std::int64_t bytes = static_cast<std::int64_t>(bricks_.leases() + returning()) * brick_bytes();
  link_.view_bytes += bytes - std::exchange(counted_bytes_, bytes);
}

/// An equal part of what the client's other leases leave of its quota.
std::size_t Pager::share_bricks() {
  count_leases();
  const std::int64_t others =
      ceil_div(std::max<std::int64_t>(link_.leased_bytes - link_.view_bytes, 0), brick_bytes());
  const auto left =
      std::max<std::int64_t>(static_cast<std::int64_t>(volume_.info().levels[0].quota_bricks) - others, 0);
  return std::clamp<std::size_t>(static_cast<std::size_t>(left) / link_.views(), 1, kMaxHeldBricks);
}

void Pager::learn() {
  if (broken_) std::rethrow_exception(broken_);
  while (const auto feedback = take_feedback()) bricks_.learn(*feedback, {share_bricks(), returning()});
}

void Pager::open_frame() {
  if (broken_) std::rethrow_exception(broken_);
  if (in_frame_) throw Error(ErrorCode::bad_request, "begin_frame was called twice without end_frame");
  bricks_.receive({});
  learn();
  for (Batch& batch : prefetches_) batch.poll();
  std::erase_if(prefetches_, [](const Batch& batch) { return batch.done(); });
  ++frame_;
  in_frame_ = true;
}

void Pager::close_frame() {
  if (broken_) std::rethrow_exception(broken_);
  if (!std::exchange(in_frame_, false))
    throw Error(ErrorCode::bad_request, "end_frame was called without begin_frame");
  count_leases();
}

ViewStatus Pager::status() {
  learn();
  return bricks_.status();
}

bool Pager::wait_for_bricks(std::chrono::milliseconds patience) {
  learn();
  const bool all = bricks_.receive(std::chrono::steady_clock::now() +
                                   std::min<std::chrono::milliseconds>(patience, std::chrono::years(1)));
  count_leases();
  return all;
}

void Pager::prefetch(std::span<const BrickRequest> bricks) {
  std::vector<BrickRequest> requests(bricks.begin(), bricks.end());
  for (BrickRequest& request : requests) request.priority = kPrefetchPriority;
  // The new one first, so that loads which both want go on.
  Batch batch = volume_.preload(requests, Target::gpu, {.visible = bricks_.visible()});
  if (!prefetches_.empty()) prefetches_.back().cancel();
  prefetches_.push_back(std::move(batch));
}

}  // namespace brickcache
