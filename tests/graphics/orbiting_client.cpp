// Orbits a volume until it is killed, and prints a dot for each complete picture that is right.
//   orbiting_client API SOCKET FILE FIRST_POINT
#include <cstdio>

#include "tests/graphics/drawer.h"
#include "tests/graphics/orbit.h"
#include "tools/bench/frames.h"

int main(int /*argc*/, char** argv) try {
  using namespace brickcache;
  using namespace brickcache::test;
  const Client client(argv[2]);
  const Volume volume = client.open({argv[3]});
  const std::vector<DenseVolume> levels{orbited_volume()};
  const auto canvas = make_canvas_for(argv[1], client.daemon());
  BasicView& view = canvas->open(volume, 2800 << 10);
  std::array<Pixels, kOrbitPoints> expected;
  for (int point = std::stoi(argv[4]);; point = (point + 1) % kOrbitPoints) {
    const Scene scene = orbit_scene(volume.info(), point);
    if (expected[point].empty()) expected[point] = reference_picture(levels, volume.info(), scene);
    draw_until_complete(view, [&] { canvas->draw(scene); });
    require_alike(canvas->pixels(), expected[point], 2, "the view and the reference");
    if (!canvas->complaints.empty()) throw Error(ErrorCode::device, canvas->complaints[0]);
    std::putchar('.');
    std::fflush(stdout);
  }
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
