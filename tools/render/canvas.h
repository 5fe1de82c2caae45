// Where frames are drawn: on the daemon's GPU, or on CPU threads if its slots are in host memory.
#pragma once

#include <memory>
#include <vector>

#include "client/view.h"
#include "tools/render/scene.h"

namespace brickcache {

/// RGBA, row by row.
using Pixels = std::vector<std::uint32_t>;

class Canvas {
 public:
  Canvas() = default;
  Canvas(const Canvas&) = delete;
  Canvas& operator=(const Canvas&) = delete;
  virtual ~Canvas() = default;

  /// One frame, from `begin_frame` until it has been drawn.
  virtual SampleCounts draw(View& view, VoxelType type, const Scene& scene) = 0;

  /// Of the last frame.
  virtual Pixels pixels() const = 0;
};

std::unique_ptr<Canvas> make_cpu_canvas();
std::unique_ptr<Canvas> make_cuda_canvas(const DeviceInfo& device);

inline std::unique_ptr<Canvas> make_canvas(const DeviceInfo& device) {
  return device.backend == BackendKind::cuda ? make_cuda_canvas(device) : make_cpu_canvas();
}

}  // namespace brickcache
