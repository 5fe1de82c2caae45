// What the programs that time complete frames share.
#pragma once

#include <numeric>

#include "tools/common/interrupt.h"
#include "tools/common/stopwatch.h"
#include "tools/render/canvas.h"
#include "tools/render/look.h"

namespace brickcache {

inline const Look kBenchLook{.width = 1920, .height = 1080};
inline const Contrast kSpongeContrast{{0, 4000}, 1500, 200};
inline constexpr std::uint64_t kBenchAtlasBytes = std::uint64_t{2} << 30;

/// The exit status of a program that finds no OpenGL or no Vulkan, as the loader has it for a missing
/// library.
inline constexpr int kNoSuchDevice = 127;

/// Of any byte of any pixel.
inline int greatest_difference(const Pixels& a, const Pixels& b) {
  const auto first = std::as_bytes(std::span(a));
  const auto second = std::as_bytes(std::span(b));
  return std::transform_reduce(
      first.begin(), first.end(), second.begin(), 0, [](int x, int y) { return std::max(x, y); },
      [](std::byte x, std::byte y) { return std::abs(std::to_integer<int>(x) - std::to_integer<int>(y)); });
}

inline void require_alike(const Pixels& a, const Pixels& b, int tolerance, const std::string& which) {
  if (const int difference = greatest_difference(a, b); difference > tolerance)
    throw Error(ErrorCode::system,
                "the pictures of " + which + " differ by " + std::to_string(difference) + " in 255");
}

/// All round the volume, at level 0.
inline std::vector<Scene> viewpoints_of(const VolumeInfo& info, bool skipping) {
  constexpr int kViewpoints = 12;
  Look look = kBenchLook;
  look.level = 0;
  look.skipping = skipping;
  look.zoom = 1.5F;
  look.density = 0.25F;
  std::vector<Scene> scenes;
  scenes.reserve(kViewpoints);
  for (int i = 0; i < kViewpoints; ++i)
    scenes.push_back(make_scene(look, kSpongeContrast, info, info.levels[0].box(),
                                360.0F * static_cast<float>(i) / kViewpoints));
  return scenes;
}

/// Throws if the view has to be coarser than the scene asks for.
template <class Draw>
void draw_until_complete(BasicView& view, Draw draw) {
  for (;; view.wait_for_bricks(kInterruptLatency)) {
    throw_if_interrupted();
    draw();
    const ViewStatus status = view.status();
    if (status.error) throw Error(*status.error);
    if (status.coarsening > 1)
      throw Error(ErrorCode::over_limit, "the run is void: a frame's bricks do not fit");
    if (status.complete) return;
  }
}

/// The median, after one that warms up.
template <class Draw>
double milliseconds_for(int rounds, Draw draw) {
  std::vector<double> seconds(static_cast<std::size_t>(rounds));
  draw();
  std::ranges::generate(seconds, [&] { return seconds_for(draw); });
  return 1000 * quantile(seconds, 0.5);
}

}  // namespace brickcache
