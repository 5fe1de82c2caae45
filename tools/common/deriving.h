// Waiting for bricks of derived levels, which may need the whole file read.
#pragma once

#include <optional>
#include <vector>

#include "client/brickcache.h"
#include "tools/common/progress.h"

namespace brickcache {

/// A progress bar for what the daemon is deriving of a volume.
class DerivingProgress {
 public:
  explicit DerivingProgress(const Volume& volume) : volume_(volume) {}

  /// False if nothing is being derived.
  bool update();

 private:
  const Volume& volume_;
  std::optional<Progress> bar_;
  std::uint64_t left_bytes_ = 0;
};

/// Has the bricks read or derived, however long that takes, and returns their ranges.
std::vector<ValueRange> ranges_of(const Volume& volume, std::span<const BrickRequest> bricks,
                                  bool load_if_known = false);

/// The one brick of the coarsest level, or as few as it has.
std::vector<BrickRequest> coarsest_bricks(const Volume& volume, Priority priority);

}  // namespace brickcache
