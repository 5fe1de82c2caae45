#include "tools/common/parallel.h"
#include "tools/render/canvas.h"
#include "tools/render/march.h"
#include "util/voxels/dispatch.h"

namespace brickcache {
namespace {

class CpuCanvas final : public Canvas {
 public:
  SampleCounts draw(View& view, VoxelType type, const Scene& scene) override {
    pixels_.resize(static_cast<std::size_t>(scene.width) * static_cast<std::size_t>(scene.height));
    std::atomic<unsigned long long> taken = 0;
    std::atomic<unsigned long long> at_wanted_level = 0;
    const DeviceView frame = view.begin_frame();
    parallel_for(static_cast<std::size_t>(scene.height), [&](std::size_t row) {
      const SampleCounts counts = with_voxel_type(type, [&]<class Voxel>(Voxel /*voxel*/) {
        return draw_row<Voxel>(frame, scene, static_cast<int>(row));
      });
      taken += counts.taken;
      at_wanted_level += counts.at_wanted_level;
    });
    view.end_frame();
    return {taken, at_wanted_level};
  }

  Pixels pixels() const override { return pixels_; }

 private:
  template <class Voxel>
  SampleCounts draw_row(const DeviceView& frame, const Scene& scene, int row) {
    SampleCounts counts;
    for (int column = 0; column < scene.width; ++column) {
      Ray<Voxel, DeviceView> ray(frame, scene, scene.materials, column, row);
      pixels_[row * scene.width + column] = ray.trace(scene.mode);
      counts.taken += ray.samples;
      counts.at_wanted_level += ray.samples_at_wanted_level;
    }
    return counts;
  }

  Pixels pixels_;
};

}  // namespace

std::unique_ptr<Canvas> make_cpu_canvas() {
  return std::make_unique<CpuCanvas>();
}

}  // namespace brickcache
