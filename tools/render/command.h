// `brickcache render`.
#pragma once

#include <string>
#include <vector>
#include "tools/common/open_level.h"
#include "tools/render/look.h"

namespace brickcache {

struct RenderCall {
  Look look;
  int orbit = 0;
  std::string output;
  bool json = false;
};

/// A picture for each time point, of its channels blended.
void run_render(const std::vector<std::vector<VolumeCall>>& times, const RenderCall& call);

}  // namespace brickcache
