#include "client/brick_feed.h"

#include <fmt/format.h>

#include "client/paging/pager.h"

namespace brickcache {
namespace {

FedBrick fed_brick_of(const WorkingSet::Change& page) {
  using enum FedBrick::Kind;
  return {brick_in(page.key), level_in(page.key),
          page.cell != 0 ? voxels
          : page.zero    ? zero
                         : invisible,
          page.cell == 0 ? 0 : page.cell - 1, page.range};
}

/// Its feedback is the engine's own list.
class Feeder final : public Pager {
 public:
  Feeder(const Volume& volume, std::size_t cells) : Pager(volume, {cells}) {}

  FeedChanges begin(std::span<const BrickRequest> wanted) {
    for (const BrickRequest& brick : wanted) {
      if (!volume_.bricks(brick.level).contains(brick.at))
        throw Error(ErrorCode::bad_request,
                    fmt::format("level {} has no brick at {}", brick.level, to_string(brick.at)));
    }
    open_frame();
    WorkingSet::Update update = bricks_.take_update(frame_).value_or(WorkingSet::Update());
    leases_ = std::move(update.leases);
    // The leases are in the order of the bricks that came with voxels.
    for (const WorkingSet::Change& page : update.came) {
      if (page.cell != 0) lease_places_.emplace(page.key, lease_places_.size());
    }
    invariant(lease_places_.size() == leases_.size(), "each brick that comes to a cell has a lease");
    went_.resize(update.went.size());
    came_.resize(update.came.size());
    std::ranges::transform(update.went, went_.begin(), fed_brick_of);
    std::ranges::transform(update.came, came_.begin(), fed_brick_of);
    used_.assign(bricks_.max_pages() / 32 + 1, 0);
    misses_.clear();
    for (const BrickRequest& brick : wanted) {
      const std::optional<std::uint32_t> id = bricks_.id_of(key_of(brick));
      id ? void(used_[*id / 32] |= 1U << *id % 32) : misses_.push_back(key_of(brick));
    }
    feedback_ = {frame_, bricks_.coarsening(), used_, misses_};
    return {went_, came_};
  }

  const Lease& lease_of(const FedBrick& brick) const {
    const auto found = lease_places_.find(key_of({brick.at, brick.level}));
    if (found == lease_places_.end())
      throw Error(ErrorCode::bad_request, "the brick has no voxels, or did not come in this frame");
    return leases_[found->second];
  }

  void end(CudaStream stream) {
    close_frame();
    release_all(leases_, stream);
    leases_.clear();
    lease_places_.clear();
    ended_ = frame_;
    learn();
  }

 private:
  std::optional<Feedback> take_feedback() override {
    return ended_ == frame_ ? std::exchange(feedback_, std::nullopt) : std::nullopt;
  }
  std::size_t returning() const override { return leases_.size(); }

  std::vector<Lease> leases_;
  std::unordered_map<PageKey, std::size_t> lease_places_;
  std::vector<FedBrick> went_;
  std::vector<FedBrick> came_;
  std::vector<std::uint32_t> used_;
  std::vector<PageKey> misses_;
  std::optional<Feedback> feedback_;
  std::uint64_t ended_ = 0;
};

std::size_t checked_cells(std::size_t cells) {
  if (cells == 0 || cells > kMaxHeldBricks)
    throw Error(ErrorCode::bad_request, fmt::format("a feed has from 1 to {} cells", kMaxHeldBricks));
  return cells;
}

}  // namespace

BrickFeed::BrickFeed(const Volume& volume, std::size_t cells)
    : BasicView(std::make_unique<Feeder>(volume, checked_cells(cells))) {}

FeedChanges BrickFeed::begin_frame(std::span<const BrickRequest> wanted) {
  return static_cast<Feeder&>(*pager_).begin(wanted);
}

const void* BrickFeed::data(const FedBrick& brick) const {
  return static_cast<Feeder&>(*pager_).lease_of(brick).data();
}

void BrickFeed::copy_to_host(const FedBrick& brick, std::span<std::byte> out) const {
  static_cast<Feeder&>(*pager_).lease_of(brick).copy_to_host(out);
}

void BrickFeed::end_frame(CudaStream stream) {
  static_cast<Feeder&>(*pager_).end(stream);
}

}  // namespace brickcache
