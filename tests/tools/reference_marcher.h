#pragma once

#include <vector>

#include "tests/support/dense_volume.h"
#include "tools/render/canvas.h"

namespace brickcache::test {

/// Draws a scene as docs/rendering.md defines it, in double precision, from plain arrays. It shares no code
/// with the renderer, and knows nothing of bricks or skipping.
Pixels reference_picture(const std::vector<DenseVolume>& levels, const VolumeInfo& info, const Scene& scene);

}  // namespace brickcache::test
