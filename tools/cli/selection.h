// The time points and channels that a command is to work on.
#pragma once

#include <string>
#include <vector>

#include "tools/common/open_level.h"

namespace brickcache {

/// "3", "0:4" (the end is left out, and either side may be), "0,2,5" or "all". Throws `bad_request`.
std::vector<std::uint64_t> parse_indices(std::string_view text, std::uint64_t count, const char* what);

struct Selection {
  std::string times = "0";
  std::string channels = "0";

  /// A call for each channel, for each time point. It opens the volume to learn how many there are.
  std::vector<std::vector<VolumeCall>> calls(VolumeCall call) const;
};

}  // namespace brickcache
