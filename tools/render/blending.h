// Channels as a microscope shows them: each is drawn alone in white on black, tinted, and laid over the
// others.
#pragma once

#include <array>

#include "tools/render/canvas.h"

namespace brickcache {

inline void draw_in_white(Scene& scene) {
  scene.background = {};
  for (Material& material : scene.materials) material.colour = {1, 1, 1};
}

/// Light adds up, but never past white. Two channels are green and magenta, which most eyes can tell apart.
inline void blend_channel(Pixels& picture, const Pixels& channel, std::size_t index) {
  constexpr std::array<std::uint32_t, 6> kTints{0x00ff00, 0xff00ff, 0xff8000,
                                                0x0080ff, 0x00ffff, 0xffff00};  // Red is lowest.
  picture.resize(channel.size(), 0xff000000);
  for (std::size_t i = 0; i < channel.size(); ++i) {
    for (unsigned shift = 0; shift < 24; shift += 8) {
      const std::uint32_t light =
          (channel[i] >> shift & 255) * (kTints[index % kTints.size()] >> shift & 255) / 255;
      picture[i] += light * (255 - (picture[i] >> shift & 255)) / 255 << shift;
    }
  }
}

}  // namespace brickcache
