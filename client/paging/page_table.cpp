#include "client/paging/page_table.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "proto/byte_size.h"
#include "proto/error.h"

namespace brickcache {
namespace {

constexpr VoxelBox kPreviewCells{{}, VoxelCoord::all(shading::bc_preview_side)};

static_assert(sizeof(shading::bc_Settings) + 2 * sizeof(std::uint64_t) == PageTable::kLevelsOffset);
static_assert(PageTable::kLevelsOffset + shading::bc_most_levels * sizeof(shading::bc_Level) ==
              PageTable::kPreviewOffset);
static_assert(PageTable::kPreviewOffset + kPreviewCells.count() * sizeof(float) <= PageTable::kPagesOffset);
static_assert(sizeof(Page) == 32 && PageTable::kPagesOffset % 16 == 0);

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

PageTable::PageTable(const Volume& volume, const Shelf& shelf)
    : Pager(volume, shelf), has_cells_(shelf.cells > 0) {
  const VolumeInfo& info = volume.info();
  const BrickFormat brick = link_.daemon().brick;
  settings_.shape = float3_of(info.levels[0].shape);
  settings_.level_count = static_cast<int>(info.levels.size());
  settings_.spacing = float3_of(info.voxel_shape());
  settings_.ranges_cover_level_0 = info.levels.size() == 1 || info.levels[1].derived ? 1 : 0;
  settings_.brick_size = brick.size;
  settings_.ghost = brick.ghost;
  settings_.voxel_type = static_cast<int>(info.type);
  settings_.per_brick = 1 / static_cast<float>(brick.size);
  ask_for_preview(preview_.emplace(link_));
}

std::size_t PageTable::table_bytes() const {
  return kPagesOffset + places_for(bricks_.max_pages()) * sizeof(Page);
}

std::size_t PageTable::most_uploads_of(const Volume& volume) {
  return 32 * kMiB / (link_of(volume).daemon().brick.voxels() * width_of(volume.info().type)) + 1;
}

void PageTable::begin_frame() {
  open_frame();
  const std::optional<ValueRange>& visible = bricks_.visible();
  settings_.coarsening = bricks_.coarsening();
  settings_.skipping = visible ? 1 : 0;
  settings_.visible_lo = visible.value_or(ValueRange::all()).lo;
  settings_.visible_hi = visible.value_or(ValueRange::all()).hi;
  has_turn_ = busy_ < kTurns;
  try {
    if (has_turn_) bring_up_to_date();
  } catch (...) {
    // The table may now name cells that were never filled.
    broken_ = std::current_exception();
    throw;
  }
}

void PageTable::bring_up_to_date() {
  std::vector<Placed> arrivals;
  std::optional<WorkingSet::Update> update = bricks_.take_update(frame_);
  if (frame_ == 1) {
    write_levels();
    clear_record();
    // The pool starts with a slot of zeros, and so do the cells.
    if (has_cells_) arrivals.emplace_back();
    if (!update) update.emplace();
  }
  write_preview();
  if (!update) return;
  std::vector<Lease>& leases = turns_[turn()].leases = std::move(update->leases);
  for (const WorkingSet::Change& page : update->came) {
    if (page.cell != 0) arrivals.push_back({page.slot_offset, page.place, page.coding});
  }
  if (!arrivals.empty()) fill(turn(), arrivals);
  write_pages(update->pages);
  give_back(leases);
  std::erase_if(leases, std::logical_not());
}

void PageTable::write_levels() {
  const VolumeInfo& info = volume_.info();
  std::vector<shading::bc_Level> levels;
  for (const LevelInfo& level : info.levels) {
    const Float3 scale = float3_of(level.scale);
    levels.push_back({scale,
                      voxel_size_of(level, info.voxel_shape()),
                      float3_of(level.offset),
                      0,
                      float3_of(level.shape),
                      0,
                      {1 / scale.x, 1 / scale.y, 1 / scale.z},
                      0});
  }
  write(turn(), kLevelsOffset, std::as_bytes(std::span(levels)));
}

// Built afresh, and only as large as it need be: that is quick, and leaves no tombstones.
void PageTable::write_pages(std::span<const Page> pages) {
  std::vector<Page> table(places_for(pages.size()));
  settings_.page_mask = static_cast<std::uint32_t>(table.size() - 1);
  for (const Page& page : pages) {
    std::uint32_t place = shading::Lookup::bc_hash(page.key);
    while (table[place & settings_.page_mask].key.y != 0) ++place;
    table[place & settings_.page_mask] = page;
  }
  write(turn(), kPagesOffset, std::as_bytes(std::span(table)));
}

void PageTable::write_preview() {
  if (!preview_) return;
  Preview preview;
  try {
    const auto reply = preview_->next({});
    if (!reply) return;
    preview = from_wire(DaemonLink::reply_in<wire::PreviewT>(*reply));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the bricks will meet the same error, and tell.
  }
  preview_.reset();
  // It has one more cell along each axis, for interpolation to give no weight to.
  const VoxelBox cells{{}, preview.shape};
  if (cells.empty() || !kPreviewCells.contains(preview.shape) || std::ssize(preview.values) != cells.count())
    return;
  std::vector<float> values(static_cast<std::size_t>(kPreviewCells.count()));
  cells.for_each(
      [&](VoxelCoord at) { values[kPreviewCells.index_of(at)] = preview.values[cells.index_of(at)]; });
  write(turn(), kPreviewOffset, std::as_bytes(std::span(values)));
  const Float3 shape = float3_of(preview.shape);
  settings_.has_preview = 1;
  settings_.preview_scale = {shape.x / settings_.shape.x, shape.y / settings_.shape.y,
                             shape.z / settings_.shape.z};
  settings_.preview_last = shape - Float3{1, 1, 1};
}

void PageTable::end_frame() {
  close_frame();
  if (!has_turn_) return;
  save_record(turn());
  turns_[turn()].frame = frame_;
  turns_[turn()].coarsening = settings_.coarsening;
  ++busy_;
}

std::size_t PageTable::returning() const {
  return std::transform_reduce(turns_.begin(), turns_.end(), std::size_t{0}, std::plus(),
                               [](const Turn& each) { return each.leases.size(); });
}

std::optional<Feedback> PageTable::take_feedback() {
  const std::byte* const record = busy_ == 0 ? nullptr : saved_record(first_busy_);
  if (record == nullptr) return std::nullopt;
  Turn& done = turns_[std::exchange(first_busy_, (first_busy_ + 1) % kTurns)];
  --busy_;
  release_all(done.leases);
  done.leases.clear();
  return Feedback{done.frame,
                  done.coarsening,
                  {reinterpret_cast<const std::uint32_t*>(record + kUsedOffset),
                   (kRecordBytes - kUsedOffset) / sizeof(std::uint32_t)},
                  {reinterpret_cast<const PageKey*>(record), shading::bc_miss_places}};
}

}  // namespace brickcache
