#include "client/view.h"

#include <cstring>

#include "client/atlas/cuda_atlas.h"
#include "client/paging/page_table.h"

namespace brickcache {
namespace {

/// A page table that lies where the pool does.
class KernelTable final : public PageTable {
 public:
  KernelTable(const Volume& volume, const std::optional<AtlasShape>& shape)
      : PageTable(volume, shape ? shape->shelf() : Shelf()), pool_(link_.pool()) {
    for (Buffers& each : buffers_)
      each = {pool_.allocate_staging(table_bytes() - kPagesOffset), pool_.allocate_staging(kRecordBytes)};
    view_.levels = reinterpret_cast<const shading::bc_Level*>(table_.get() + kLevelsOffset);
    view_.pages = reinterpret_cast<const Page*>(table_.get() + kPagesOffset);
    view_.misses = reinterpret_cast<std::uint32_t*>(record_.get());
    view_.used = reinterpret_cast<std::uint32_t*>(record_.get() + kUsedOffset);
    view_.pool = static_cast<const char*>(pool_.address(0));
    if (!shape) return;
    atlas_ = make_cuda_atlas(link_.daemon(), volume.info().type, *shape);
    atlas_->describe(view_);
    shape->describe(settings_);
  }

  ~KernelTable() override { pool_.drain(); }

  DeviceView begin(CudaStream stream) {
    stream_ = stream;
    if (last_frame_) last_frame_->precede(stream);
    begin_frame();
    static_cast<shading::bc_Settings&>(view_) = settings_;
    if (settings_.has_preview != 0)
      view_.preview = reinterpret_cast<const float*>(table_.get() + kPreviewOffset);
    return view_;
  }

  void end(CudaStream stream) {
    stream_ = stream;
    end_frame();
    last_frame_ = pool_.fence(stream);
  }

 private:
  struct Buffers {
    Handle<std::byte*> pages;
    Handle<std::byte*> record;
    PoolView::SharedFence saved{};
  };

  void write(std::size_t turn, std::size_t offset, std::span<const std::byte> bytes) override {
    std::byte* const staging = offset < kPagesOffset ? head_.get() + offset : buffers_[turn].pages.get();
    std::memcpy(staging, bytes.data(), bytes.size());
    pool_.copy(table_.get() + offset, staging, bytes.size(), stream_);
  }

  void clear_record() override { pool_.clear(record_.get(), kRecordBytes, stream_); }
  void fill(std::size_t /*turn*/, std::span<const Placed> bricks) override {
    atlas_->fill(bricks, view_.pool, stream_);
  }
  void give_back(std::vector<Lease>& leases) override { release_after(leases, stream_); }

  void save_record(std::size_t turn) override {
    pool_.copy(buffers_[turn].record.get(), record_.get(), kRecordBytes, stream_);
    clear_record();
    buffers_[turn].saved = pool_.fence(stream_);
  }

  const std::byte* saved_record(std::size_t turn) override {
    const Buffers& own = buffers_[turn];
    return own.saved && !own.saved->passed() ? nullptr : own.record.get();
  }

  const PoolView& pool_;
  Handle<std::byte*> table_ = pool_.allocate(table_bytes());
  Handle<std::byte*> record_ = pool_.allocate(kRecordBytes);
  Handle<std::byte*> head_ = pool_.allocate_staging(kPagesOffset);
  std::array<Buffers, kTurns> buffers_;
  std::unique_ptr<CudaAtlas> atlas_;
  DeviceView view_;
  CudaStream stream_ = nullptr;
  PoolView::SharedFence last_frame_;
};

std::optional<AtlasShape> atlas_for(const Volume& volume, const ViewOptions& options) {
  const DaemonInfo& daemon = Pager::link_of(volume).daemon();
  if (options.atlas_bytes == 0 || daemon.device.backend != BackendKind::cuda ||
      !is_filterable(volume.info().type))
    return std::nullopt;
  return AtlasShape(options.atlas_bytes, volume, daemon.brick, CudaAtlas::kLongestSide);
}

}  // namespace

BasicView::BasicView(std::unique_ptr<Pager> pager) : pager_(std::move(pager)) {}
BasicView::BasicView(BasicView&& other) noexcept = default;
BasicView& BasicView::operator=(BasicView&& other) noexcept = default;
BasicView::~BasicView() = default;

void BasicView::set_visible(std::optional<ValueRange> values) {
  pager_->set_visible(values);
}

ViewStatus BasicView::status() {
  return pager_->status();
}

bool BasicView::wait_for_bricks(std::chrono::milliseconds patience) {
  return pager_->wait_for_bricks(patience);
}

void BasicView::prefetch(std::span<const BrickRequest> bricks) {
  pager_->prefetch(bricks);
}

View::View(const Volume& volume, const ViewOptions& options)
    : BasicView(std::make_unique<KernelTable>(volume, atlas_for(volume, options))) {}

DeviceView View::begin_frame(CudaStream stream) {
  return static_cast<KernelTable&>(*pager_).begin(stream);
}

void View::end_frame(CudaStream stream) {
  static_cast<KernelTable&>(*pager_).end(stream);
}

}  // namespace brickcache
