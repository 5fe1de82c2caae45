#include "tools/common/deriving.h"

#include "tools/common/interrupt.h"

namespace brickcache {

bool DerivingProgress::update() {
  const std::uint64_t left = volume_.bytes_to_derive();
  if (left == 0) {
    bar_.reset();
  } else if (!bar_ || left > left_bytes_) {
    bar_.emplace(left, "deriving levels ");
  } else {
    bar_->add(left_bytes_ - left, false);
    bar_->draw();
  }
  left_bytes_ = left;
  return left > 0;
}

std::vector<ValueRange> ranges_of(const Volume& volume, std::span<const BrickRequest> bricks,
                                  bool load_if_known) {
  std::vector<ValueRange> ranges(bricks.size());
  DerivingProgress progress(volume);
  // With no value visible, a brick whose range is known is not read again.
  const BatchOptions options{true, std::chrono::days(40),
                             load_if_known ? std::nullopt : std::optional(ValueRange())};
  for (Batch batch = volume.preload(bricks, Target::host, options); !batch.done();) {
    throw_if_interrupted();
    for (const BrickResult& result : batch.wait_for(kInterruptLatency)) {
      if (result.error) throw Error(*result.error);
      ranges[result.index] = result.range;
    }
    progress.update();
  }
  return ranges;
}

std::vector<BrickRequest> coarsest_bricks(const Volume& volume, Priority priority) {
  const auto level = static_cast<std::uint16_t>(volume.info().levels.size() - 1);
  const BrickBox bricks = volume.bricks(level);
  if (static_cast<std::uint64_t>(bricks.count()) > kMaxBatchBricks || (level == 0 && bricks.count() > 1)) {
    throw Error(ErrorCode::over_limit,
                "deriving its levels needs a daemon with more --host-memory, or smaller bricks");
  }
  return requests_for(bricks, level, priority);
}

}  // namespace brickcache
