#include "client/paging/page_table.h"

#include <algorithm>
#include <bit>

#include "proto/error.h"

namespace brickcache {
namespace {

using Page = DeviceView::Page;

constexpr std::size_t kMissBytes = DeviceView::kMissPlaces * sizeof(std::uint64_t);
constexpr std::size_t kPreviewSide = 65;

template <class Numbers>
Float3 float3_of(const Numbers& zyx) {
  return {static_cast<float>(zyx[2]), static_cast<float>(zyx[1]), static_cast<float>(zyx[0])};
}

std::size_t places_for(std::size_t pages) {
  return std::bit_ceil(2 * pages + 1);
}

/// A coarse voxel is as large as its longest side that grew. At level 0 it is the shortest side.
float voxel_size_of(const LevelInfo& level, const std::array<double, kAxes>& spacing) {
  double size = std::ranges::min(spacing);
  for (std::size_t i = 0; i < kAxes; ++i) {
    if (level.scale[i] > 1) size = std::max(size, level.scale[i] * spacing[i]);
  }
  return static_cast<float>(size);
}

}  // namespace

PageTable::PageTable(const PoolView& pool, const VolumeInfo& volume, BrickFormat brick, std::size_t max_pages)
    : pool_(pool),
      max_pages_(max_pages),
      levels_(mirror(volume.levels.size() * sizeof(DeviceView::Level))),
      preview_(mirror(kPreviewSide * kPreviewSide * kPreviewSide * sizeof(float))),
      pages_(pool.allocate(places_for(max_pages) * sizeof(Page))),
      record_(pool.allocate(record_bytes())) {
  for (Turn& turn : ring_) {
    turn.pages = pool.allocate_staging(places_for(max_pages) * sizeof(Page));
    turn.record = pool.allocate_staging(record_bytes());
  }
  const std::array spacing = volume.voxel_shape();
  std::ranges::transform(volume.levels, reinterpret_cast<DeviceView::Level*>(levels_.staging.get()),
                         [&](const LevelInfo& level) {
                           return DeviceView::Level{float3_of(level.scale), float3_of(level.offset),
                                                    float3_of(level.shape), voxel_size_of(level, spacing)};
                         });
  view_.levels = reinterpret_cast<const DeviceView::Level*>(levels_.device.get());
  view_.level_count = static_cast<int>(volume.levels.size());
  view_.shape = float3_of(volume.levels[0].shape);
  view_.spacing = float3_of(spacing);
  view_.ranges_cover_level_0 = volume.levels.size() == 1 || volume.levels[1].derived;
  view_.brick_size = brick.size;
  view_.ghost = brick.ghost;
  view_.pages = reinterpret_cast<const Page*>(pages_.get());
  view_.misses = reinterpret_cast<std::uint64_t*>(record_.get());
  view_.used = reinterpret_cast<std::uint8_t*>(record_.get() + kMissBytes);
}

std::size_t PageTable::record_bytes() const {
  return kMissBytes + max_pages_;
}

bool PageTable::begin_frame(CUstream_st* stream) {
  if (last_frame_) last_frame_->precede(stream);
  if (!std::exchange(started_, true)) {
    pool_.copy(levels_.device.get(), levels_.staging.get(),
               static_cast<std::size_t>(view_.level_count) * sizeof(DeviceView::Level), stream);
    pool_.clear(pages_.get(), sizeof(Page), stream);
    pool_.clear(record_.get(), record_bytes(), stream);
  }
  has_turn_ = busy_ < kRing;
  return has_turn_;
}

// Built afresh, and only as large as it need be: that is quick, and leaves no tombstones.
void PageTable::update(std::span<const Page> pages, CUstream_st* stream) {
  std::byte* staging = ring_[(first_busy_ + busy_) % kRing].pages.get();
  const std::span table(reinterpret_cast<Page*>(staging), places_for(pages.size()));
  std::ranges::fill(table, Page{});
  view_.page_mask = static_cast<std::uint32_t>(table.size() - 1);
  for (const Page& page : pages) {
    std::uint32_t place = DeviceView::hash_of(page.key);
    while (table[place & view_.page_mask].key != 0) ++place;
    table[place & view_.page_mask] = page;
  }
  pool_.copy(pages_.get(), staging, table.size_bytes(), stream);
}

void PageTable::install(const Preview& preview, CUstream_st* stream) {
  // With one more cell along each axis, for interpolation to give no weight to.
  const VoxelBox cells{{}, preview.shape};
  const VoxelBox padded{{}, preview.shape + VoxelCoord::all(1)};
  if (static_cast<std::size_t>(padded.count()) > kPreviewSide * kPreviewSide * kPreviewSide ||
      std::ssize(preview.values) != cells.count()) {
    throw Error(ErrorCode::protocol, "the daemon sent a preview of an impossible size");
  }
  auto* values = reinterpret_cast<float*>(preview_.staging.get());
  padded.for_each([&](VoxelCoord at) {
    values[padded.index_of(at)] = cells.contains(at) ? preview.values[cells.index_of(at)] : 0;
  });
  pool_.copy(preview_.device.get(), preview_.staging.get(),
             static_cast<std::size_t>(padded.count()) * sizeof(float), stream);
  const Float3 shape = float3_of(preview.shape);
  view_.preview = reinterpret_cast<const float*>(preview_.device.get());
  view_.preview_lattice = {{shape.x / view_.shape.x, shape.y / view_.shape.y, shape.z / view_.shape.z},
                           {-0.5F, -0.5F, -0.5F},
                           {},
                           shape - Float3{1, 1, 1},
                           static_cast<int>(padded.hi.x),
                           static_cast<int>(padded.hi.x * padded.hi.y),
                           static_cast<int>(kPreviewSide)};
}

void PageTable::end_frame(std::uint64_t frame, float coarsening, CUstream_st* stream) {
  if (!has_turn_) {
    last_frame_ = pool_.fence(stream);
    return;
  }
  Turn& turn = ring_[(first_busy_ + busy_++) % kRing];
  pool_.copy(turn.record.get(), record_.get(), record_bytes(), stream);
  pool_.clear(record_.get(), record_bytes(), stream);
  turn.done = last_frame_ = pool_.fence(stream);
  turn.frame = frame;
  turn.coarsening = coarsening;
}

std::optional<PageTable::Feedback> PageTable::take_feedback() {
  const Turn& turn = ring_[first_busy_];
  if (busy_ == 0 || (turn.done && !turn.done->passed())) return std::nullopt;
  first_busy_ = (first_busy_ + 1) % kRing;
  --busy_;
  return Feedback{turn.frame,
                  turn.coarsening,
                  {reinterpret_cast<const std::uint8_t*>(turn.record.get() + kMissBytes), max_pages_},
                  {reinterpret_cast<const std::uint64_t*>(turn.record.get()), DeviceView::kMissPlaces}};
}

}  // namespace brickcache
