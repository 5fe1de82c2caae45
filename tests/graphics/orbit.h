// The volume and the viewpoints that orbiting_client and its test agree on.
#pragma once

#include "tests/tools/reference_marcher.h"
#include "tools/render/look.h"

namespace brickcache::test {

inline constexpr int kOrbitPoints = 6;

inline DenseVolume orbited_volume() {
  return blobs({128, 128, 128}, VoxelType::uint16, 20);
}

/// Each sees only a part of the volume.
inline Scene orbit_scene(const VolumeInfo& info, int point) {
  const auto side = [&](int period) { return point % period == 0 ? 12 : 116; };
  const Look look{.width = 24,
                  .height = 16,
                  .zoom = 5,
                  .centre = {{side(2), side(3), side(4)}},
                  .window = {{10, 140}},
                  .density = 0.1F,
                  .level = 0,
                  .skipping = false};
  return make_scene(look, contrast_of(ValueRange{10, 140}), info, info.levels[0].box(),
                    60.0F * static_cast<float>(point));
}

}  // namespace brickcache::test
