// Times complete frames in OpenGL and Vulkan for `brickcache bench`, which links neither, and prints them as
// JSON.
//   graphics_bench SOCKET SPONGE_FILE ROUNDS
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tools/bench/frames.h"
#include "tools/graphics/opengl_canvas.h"
#include "tools/graphics/vulkan_canvas.h"
#include "tools/harness/synthetic.h"

namespace {

int status = 1;  // If it fails now.

}  // namespace

int main(int argc, char** argv) try {
  using namespace brickcache;
  if (argc != 4) throw Error(ErrorCode::bad_request, "this is a part of `brickcache bench`");
  const Client client(argv[1]);
  const Volume volume = client.open({argv[2]});
  const int rounds = std::stoi(argv[3]);
  const VoxelBox box = volume.info().levels[0].box();
  const std::vector<Scene> scenes = viewpoints_of(volume.info(), false);
  std::map<std::string, double> times;
  const auto time = [&](const char* name, auto draw) {
    times[name] += milliseconds_for(rounds, draw) / static_cast<double>(scenes.size());
  };

  status = kNoSuchDevice;
  VulkanCanvas vulkan(client.daemon(), false);
  std::vector<Pixels> pictures;
  {
    OpenGlCanvas opengl(client.daemon().device, false);
    status = 1;
    opengl.load_whole(sample(sponge_pattern, box.hi, box), box.hi);
    BasicView& view = opengl.open(volume, kBenchAtlasBytes);
    for (const Scene& scene : scenes) {
      draw_until_complete(view, [&] { opengl.draw(scene); });
      time("opengl_atlas", [&] { opengl.draw(scene); });
      pictures.push_back(opengl.pixels());
      time("opengl_texture", [&] { opengl.draw_whole(scene); });
      require_alike(pictures.back(), opengl.pixels(), 2, "OpenGL's atlas and its whole texture");
    }
  }
  BasicView& view = vulkan.open(volume, kBenchAtlasBytes);
  for (std::size_t i = 0; i < scenes.size(); ++i) {
    draw_until_complete(view, [&] { vulkan.draw(scenes[i]); });
    time("vulkan", [&] { vulkan.draw(scenes[i]); });
    require_alike(pictures[i], vulkan.pixels(), 3, "Vulkan and OpenGL");
  }
  fmt::print("{}\n", nlohmann::json(times).dump());
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return status;
}
