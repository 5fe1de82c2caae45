// The renderer's view in the C interface.
#include <climits>
#include <cstring>
#include <utility>
#include <variant>

#include "client/brick_feed.h"
#include "client/c/calls.h"
#include "util/voxels/dispatch.h"

// NOLINTBEGIN(readability-identifier-naming,modernize-avoid-c-arrays)
struct brickcache_view {
  brickcache_volume source;
  std::variant<brickcache::View, brickcache::BrickFeed> kind;
  std::span<const brickcache::FedBrick> came{};
  std::vector<brickcache_fed_brick> changes{};

  brickcache::BasicView& view() {
    return std::visit([](brickcache::BasicView& each) -> brickcache::BasicView& { return each; }, kind);
  }

  template <class Kind>
  Kind& as() {
    if (Kind* own = std::get_if<Kind>(&kind)) return *own;
    throw brickcache::Error(brickcache::ErrorCode::bad_request,
                            kind.index() == 0 ? "this call is only for a view from brickcache_create_feed"
                                              : "a feed's frame starts with brickcache_begin_fed_frame");
  }

  const brickcache::FedBrick& arrival(size_t index) const {
    if (index < came.size()) return came[index];
    throw brickcache::Error(brickcache::ErrorCode::bad_request, "not so many bricks came in this frame");
  }
};

namespace {

/// What a `brickcache_frame` holds.
struct FrameContents {
  brickcache::DeviceView view;
  brickcache::VoxelType type{};
  bool on_gpu = false;
};

static_assert(sizeof(FrameContents) <= sizeof(brickcache_frame));
static_assert(sizeof(brickcache::DeviceView) == 176 && BRICKCACHE_FRAME_LAYOUT == 2, "they change together");

}  // namespace

using brickcache::c::attempt;
using brickcache::c::given;

brickcache_status brickcache_create_view(const brickcache_volume* volume, int frame_layout,
                                         brickcache_view** view) {
  return brickcache_create_atlas_view(volume, frame_layout, 0, view);
}

brickcache_status brickcache_create_atlas_view(const brickcache_volume* volume, int frame_layout,
                                               uint64_t atlas_bytes, brickcache_view** view) {
  return attempt([&] {
    given(view) = nullptr;
    if (frame_layout != BRICKCACHE_FRAME_LAYOUT) {
      throw brickcache::Error(
          brickcache::ErrorCode::unsupported,
          "this program was built for another layout of frames: build it again with the headers of "
          "brickcache " BRICKCACHE_VERSION);
    }
    *view = new brickcache_view{given(volume), brickcache::View(volume->volume, {atlas_bytes})};
  });
}

void brickcache_destroy_view(brickcache_view* view) {
  delete view;
}

brickcache_status brickcache_set_visible(brickcache_view* view, const float range[2]) {
  return attempt([&] {
    given(view).view().set_visible(
        range != nullptr ? std::optional(brickcache::ValueRange{range[0], range[1]}) : std::nullopt);
  });
}

brickcache_status brickcache_begin_frame(brickcache_view* view, brickcache_stream stream,
                                         brickcache_frame* frame) {
  return attempt([&] {
    given(frame) = {};
    const FrameContents contents{given(view).as<brickcache::View>().begin_frame(stream),
                                 view->source.volume.info().type, view->source.on_gpu};
    std::memcpy(frame->opaque, &contents, sizeof contents);
  });
}

brickcache_status brickcache_end_frame(brickcache_view* view, brickcache_stream stream) {
  return attempt([&] {
    given(view).came = {};
    std::visit([&](auto& each) { each.end_frame(stream); }, view->kind);
  });
}

brickcache_status brickcache_get_view_status(brickcache_view* view, brickcache_view_status* status) {
  return attempt([&] {
    const brickcache::ViewStatus now = given(view).view().status();
    given(status) = {now.frame, now.complete, now.missing_bricks, now.leased_bricks, now.coarsening};
    if (now.error) throw brickcache::Error(*now.error);
  });
}

brickcache_status brickcache_wait_for_bricks(brickcache_view* view, uint32_t patience_ms) {
  return attempt([&] { given(view).view().wait_for_bricks(std::chrono::milliseconds(patience_ms)); });
}

brickcache_status brickcache_prefetch(brickcache_view* view, int level, const int64_t* at, size_t count) {
  return attempt([&] {
    using namespace brickcache::c;
    const std::uint16_t index = checked_level(given(view).source.volume, level);
    view->view().prefetch(requests_at(at, count, index));
  });
}

brickcache_status brickcache_create_feed(const brickcache_volume* volume, size_t cells,
                                         brickcache_view** view) {
  return attempt([&] {
    given(view) = nullptr;
    *view = new brickcache_view{given(volume), brickcache::BrickFeed(volume->volume, cells)};
  });
}

brickcache_status brickcache_begin_fed_frame(brickcache_view* view, const int64_t* wanted, size_t count,
                                             brickcache_changes* changes) {
  return attempt([&] {
    given(changes) = {};
    std::vector<brickcache::BrickRequest> bricks(count);
    for (brickcache::BrickRequest& brick : bricks) {
      const int level = static_cast<int>(std::clamp<int64_t>(given(wanted), -1, INT_MAX));
      brick = {{wanted[1], wanted[2], wanted[3]},
               brickcache::c::checked_level(given(view).source.volume, level)};
      wanted += 4;
    }
    const auto [went, came] = given(view).as<brickcache::BrickFeed>().begin_frame(bricks);
    view->came = came;
    view->changes.clear();
    for (const auto list : {went, came}) {
      for (const brickcache::FedBrick& brick : list)
        view->changes.push_back({{brick.at.z, brick.at.y, brick.at.x},
                                 brick.level,
                                 static_cast<brickcache_brick_kind>(brick.kind),
                                 brick.cell,
                                 {brick.range.lo, brick.range.hi}});
    }
    *changes = {view->changes.data(), went.size(), view->changes.data() + went.size(), came.size()};
  });
}

brickcache_status brickcache_get_fed_voxels(brickcache_view* view, size_t index, const void** voxels) {
  return attempt(
      [&] { given(voxels) = given(view).as<brickcache::BrickFeed>().data(given(view).arrival(index)); });
}

brickcache_status brickcache_copy_fed_voxels(brickcache_view* view, size_t index, void* out, size_t bytes) {
  return attempt([&] {
    given(view).as<brickcache::BrickFeed>().copy_to_host(given(view).arrival(index),
                                                         {&given(static_cast<std::byte*>(out)), bytes});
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
