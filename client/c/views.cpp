// The renderer's view in the C interface.
#include <cstring>

#include "client/c/calls.h"
#include "client/view.h"
#include "util/voxels/dispatch.h"

// NOLINTBEGIN(readability-identifier-naming,modernize-avoid-c-arrays)
struct brickcache_view {
  brickcache_volume source;
  brickcache::View view{source.volume};
};

namespace {

/// What a `brickcache_frame` holds.
struct FrameContents {
  brickcache::DeviceView view;
  brickcache::VoxelType type{};
  bool on_gpu = false;
};

static_assert(sizeof(FrameContents) <= sizeof(brickcache_frame));
static_assert(sizeof(brickcache::DeviceView) == 168 && BRICKCACHE_FRAME_LAYOUT == 1, "they change together");

}  // namespace

using brickcache::c::attempt;
using brickcache::c::given;

brickcache_status brickcache_create_view(const brickcache_volume* volume, int frame_layout,
                                         brickcache_view** view) {
  return attempt([&] {
    given(view) = nullptr;
    if (frame_layout != BRICKCACHE_FRAME_LAYOUT) {
      throw brickcache::Error(
          brickcache::ErrorCode::unsupported,
          "this program was built for another layout of frames: build it again with the headers of "
          "brickcache " BRICKCACHE_VERSION);
    }
    *view = new brickcache_view{given(volume)};
  });
}

void brickcache_destroy_view(brickcache_view* view) {
  delete view;
}

brickcache_status brickcache_set_visible(brickcache_view* view, const float range[2]) {
  return attempt([&] {
    given(view).view.set_visible(range != nullptr ? std::optional(brickcache::ValueRange{range[0], range[1]})
                                                  : std::nullopt);
  });
}

brickcache_status brickcache_begin_frame(brickcache_view* view, brickcache_stream stream,
                                         brickcache_frame* frame) {
  return attempt([&] {
    given(frame) = {};
    const FrameContents contents{given(view).view.begin_frame(stream), view->source.volume.info().type,
                                 view->source.on_gpu};
    std::memcpy(frame->opaque, &contents, sizeof contents);
  });
}

brickcache_status brickcache_end_frame(brickcache_view* view, brickcache_stream stream) {
  return attempt([&] { given(view).view.end_frame(stream); });
}

brickcache_status brickcache_get_view_status(brickcache_view* view, brickcache_view_status* status) {
  return attempt([&] {
    const brickcache::ViewStatus now = given(view).view.status();
    given(status) = {now.frame, now.complete, now.missing_bricks, now.leased_bricks, now.coarsening};
    if (now.error) throw brickcache::Error(*now.error);
  });
}

brickcache_status brickcache_wait_for_bricks(brickcache_view* view, uint32_t patience_ms) {
  return attempt([&] { given(view).view.wait_for_bricks(std::chrono::milliseconds(patience_ms)); });
}

brickcache_status brickcache_prefetch(brickcache_view* view, int level, const int64_t* at, size_t count) {
  return attempt([&] {
    using namespace brickcache::c;
    const std::uint16_t index = checked_level(given(view).source.volume, level);
    view->view.prefetch(requests_at(at, count, index));
  });
}

float brickcache_sample(const brickcache_frame* frame, const float position[3], int level, float if_empty) {
  FrameContents contents;
  if (frame != nullptr) std::memcpy(static_cast<void*>(&contents), frame->opaque, sizeof contents);
  if (position == nullptr || contents.on_gpu || level < 0 || level >= contents.view.level_count) return NAN;
  float value = 0;
  brickcache::with_voxel_type(contents.type, [&]<class Voxel>(Voxel /*of_type*/) {
    value = contents.view.sample<Voxel>({position[2], position[1], position[0]}, level, if_empty);
  });
  return value;
}
// NOLINTEND(readability-identifier-naming,modernize-avoid-c-arrays)
