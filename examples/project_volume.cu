// A whole out-of-core renderer: the maximum of a uint16 volume along z, as a 512 x 512 PGM picture.
//   project_volume FILE > picture.pgm
#include <cstdio>

#include <brickcache/client/view.h>

namespace bc = brickcache;

constexpr int kSide = 512;

__global__ void project(bc::DeviceView view, std::uint16_t* picture) {
  const float pixel = fmaxf(view.shape.x, view.shape.y) / kSide;  // In voxels of level 0.
  const bc::Float3 origin{(threadIdx.x + 0.5F) * pixel, (blockIdx.x + 0.5F) * pixel, 0};
  const bc::Float3 direction{0, 0, 1};
  const int level = view.level_for(pixel * view.spacing.x);
  const float step = view.levels[level].scale.z;
  float best = 0;
  for (float t = step / 2; t < view.shape.z && origin.x < view.shape.x && origin.y < view.shape.y;) {
    const auto brick = view.find<std::uint16_t>(origin + direction * t, level);
    const float end = fminf(brick.exit(origin, direction), view.shape.z);
    const bool matters = !brick.empty() && brick.range().hi > best;
    do {
      if (matters) best = fmaxf(best, brick.nearest(origin + direction * t));
      t += step;
    } while (t < end);
  }
  picture[blockIdx.x * kSide + threadIdx.x] = static_cast<std::uint16_t>(best);
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: project_volume FILE > picture.pgm");
  const bc::Client client;
  const bc::Volume volume = client.open({.path = argv[1]});
  if (client.daemon().device.backend != bc::BackendKind::cuda ||
      volume.info().type != bc::VoxelType::uint16) {
    throw std::runtime_error("this example needs a daemon on the GPU and a uint16 volume");
  }
  std::uint16_t* picture = nullptr;
  if (cudaMallocHost(&picture, kSide * kSide * sizeof *picture) != cudaSuccess) throw std::bad_alloc();

  bc::View view(volume);
  do {
    view.wait_for_bricks(std::chrono::milliseconds(100));  // An interactive renderer would show each frame.
    project<<<kSide, kSide>>>(view.begin_frame(), picture);
    view.end_frame();
    if (cudaDeviceSynchronize() != cudaSuccess) throw std::runtime_error("the frame failed");
    if (const auto error = view.status().error) throw bc::Error(*error);
  } while (!view.status().complete);

  std::printf("P2 %d %d 65535\n", kSide, kSide);
  for (int i = 0; i < kSide * kSide; ++i) std::printf("%d\n", picture[i]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
