#pragma once

#include <cmath>
#include <vector>

#include "tests/support/dense_volume.h"
#include "tools/render/canvas.h"

namespace brickcache::test {

/// Smooth blobs that reach the volume's faces, with wide gaps of `floor` between them.
inline DenseVolume blobs(VoxelCoord shape, VoxelType type, double floor) {
  return {
      shape, type, [=](VoxelCoord at) {
        const auto wave = [&](int axis, double cycles) {
          return std::cos(cycles * 6.283 * static_cast<double>(at[axis]) / static_cast<double>(shape[axis]));
        };
        return floor + 100 * std::max(wave(0, 1) + wave(1, 1.3) + wave(2, 1.1) - 1.8, 0.0);
      }};
}

/// Draws a scene as docs/rendering.md defines it, in double precision, from plain arrays. It shares no code
/// with the renderer, and knows nothing of bricks or skipping.
Pixels reference_picture(const std::vector<DenseVolume>& levels, const VolumeInfo& info, const Scene& scene);

}  // namespace brickcache::test
