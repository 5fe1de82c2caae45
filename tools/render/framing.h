// What to point the camera at, and with what contrast, when the user does not say.
#pragma once

#include "tools/common/open_level.h"
#include "tools/render/look.h"

namespace brickcache {

struct Framing {
  Contrast contrast;
  VoxelBox subject;
};

/// From the preview. If that shows one value alone, goes down the levels to whatever else there is.
Framing choose_framing(const OpenLevel& open);

}  // namespace brickcache
