#include "client/view.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/link/daemon_link.h"
#include "client/paging/page_table.h"
#include "client/paging/working_set.h"
#include "client/volume_state.h"

namespace brickcache {
namespace {

// Leases at most, and as many pages again for bricks that are zero or invisible.
constexpr std::size_t kMaxLeases = 32767;

// Past this, a float no longer tells a voxel from its neighbour.
constexpr std::int64_t kLongestAxis = std::int64_t{1} << 22;

std::size_t max_pages_of(const VolumeInfo& info) {
  return kMaxLeases + std::min<std::size_t>(info.levels[0].quota_bricks, kMaxLeases);
}

}  // namespace

struct View::State {
  explicit State(const Volume& source)
      : volume(source),
        link(*source.state_->link),
        registration(link.count_view()),
        preview(std::in_place, link),
        table(link.pool(), source.info(), link.daemon().brick, max_pages_of(source.info())),
        bricks(source, max_pages_of(source.info())) {
    wire::GetPreviewT message;
    message.volume = source.state_->handle.get();
    link.send(encode(preview->id(), message));  // NOLINT(bugprone-unchecked-optional-access): made above.
  }

  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { link.view_bytes -= counted_bytes; }

  std::int64_t brick_bytes() const {
    return static_cast<std::int64_t>(link.daemon().brick.voxels() * width_of(volume.info().type));
  }

  void count_leases() {
    const std::int64_t bytes = static_cast<std::int64_t>(bricks.leases()) * brick_bytes();
    link.view_bytes += bytes - std::exchange(counted_bytes, bytes);
  }

  /// An equal part of what the client's other leases leave of its quota.
  std::size_t share_bricks() {
    count_leases();
    const std::int64_t others =
        ceil_div(std::max<std::int64_t>(link.leased_bytes - link.view_bytes, 0), brick_bytes());
    const auto left =
        std::max<std::int64_t>(static_cast<std::int64_t>(volume.info().levels[0].quota_bricks) - others, 0);
    return std::clamp<std::size_t>(static_cast<std::size_t>(left) / link.views(), 1, kMaxLeases);
  }

  void learn() {
    const std::size_t share = share_bricks();
    while (const auto feedback = table.take_feedback()) bricks.learn(*feedback, share);
  }

  void install_preview(CudaStream stream) {
    if (!preview) return;
    try {
      const auto reply = preview->next({});
      if (!reply) return;
      table.install(from_wire(DaemonLink::reply_in<wire::PreviewT>(*reply)), stream);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the bricks will meet the same error, and tell.
    }
    preview.reset();
  }

  Volume volume;
  DaemonLink& link;
  Handle<DaemonLink*> registration;
  std::optional<DaemonLink::Inbox> preview;
  PageTable table;
  WorkingSet bricks;
  std::vector<Batch> prefetches;
  std::int64_t counted_bytes = 0;  // In `link.view_bytes`.
  std::uint64_t frame = 0;
  float coarsening = 1;
  bool in_frame = false;
};

View::View(const Volume& volume) {
  const VoxelCoord shape = volume.info().levels[0].shape;
  if (std::max({shape.z, shape.y, shape.x}) > kLongestAxis) {
    throw Error(ErrorCode::over_limit,
                fmt::format("a view has at most {} voxels along an axis", kLongestAxis));
  }
  if (volume.state_->link->daemon().brick.ghost == 0) {
    throw Error(ErrorCode::unsupported, "rendering needs a ghost layer: start the daemon without --ghost 0");
  }
  state_ = std::make_unique<State>(volume);
}

View::View(View&& other) noexcept = default;
View& View::operator=(View&& other) noexcept = default;
View::~View() = default;

void View::set_visible(std::optional<ValueRange> values) {
  state_->bricks.set_visible(values);
}

DeviceView View::begin_frame(CudaStream stream) {
  State& state = *state_;
  if (state.in_frame) throw Error(ErrorCode::bad_request, "begin_frame was called twice without end_frame");
  state.bricks.receive({});
  state.learn();
  for (Batch& batch : state.prefetches) batch.poll();
  std::erase_if(state.prefetches, [](const Batch& batch) { return batch.done(); });
  ++state.frame;
  if (state.table.begin_frame(stream)) {
    state.install_preview(stream);
    if (const auto* pages = state.bricks.changed_pages(state.frame)) state.table.update(*pages, stream);
    state.bricks.give_back(stream);
  }
  state.count_leases();
  state.in_frame = true;
  DeviceView view = state.table.view();
  view.coarsening = state.coarsening = state.bricks.coarsening();
  view.skipping = state.bricks.visible().has_value();
  view.visible = state.bricks.visible().value_or(ValueRange::all());
  return view;
}

void View::end_frame(CudaStream stream) {
  if (!std::exchange(state_->in_frame, false))
    throw Error(ErrorCode::bad_request, "end_frame was called without begin_frame");
  state_->table.end_frame(state_->frame, state_->coarsening, stream);
}

ViewStatus View::status() {
  state_->learn();
  return state_->bricks.status();
}

bool View::wait_for_bricks(std::chrono::milliseconds patience) {
  state_->learn();
  const bool all =
      state_->bricks.receive(std::chrono::steady_clock::now() +
                             std::min<std::chrono::milliseconds>(patience, std::chrono::years(1)));
  state_->count_leases();
  return all;
}

void View::prefetch(std::span<const BrickRequest> bricks) {
  std::vector<BrickRequest> requests(bricks.begin(), bricks.end());
  for (BrickRequest& request : requests) request.priority = kPrefetchPriority;
  // The new one first, so that loads which both want go on.
  Batch batch = state_->volume.preload(requests, Target::gpu, {.visible = state_->bricks.visible()});
  if (!state_->prefetches.empty()) state_->prefetches.back().cancel();
  state_->prefetches.push_back(std::move(batch));
}

}  // namespace brickcache
